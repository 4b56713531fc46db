package seccomp

import (
	"slices"
	"strconv"

	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

// Call is a system call by the native ABI.
type Call struct {
	Number uint32
	Args   [6]uint64
}

// Name returns the call's name, or its number if it has no known name.
func (c Call) Name() string {
	for name, number := range recentCalls {
		if number == c.Number {
			return name
		}
	}
	if name, err := libseccomp.ScmpSyscall(c.Number).GetName(); err == nil {
		return name
	}
	return strconv.FormatUint(uint64(c.Number), 10)
}

// IsGuarded reports whether the guard refuses the call, so that no profile could allow it.
func (c Call) IsGuarded(allowSetID bool) bool {
	guard := slices.Concat(load(offsetNumber), guardCode(nativeABI(), allowSetID), answer(unix.SECCOMP_RET_ALLOW))
	return guard.evaluate(c.data()) != unix.SECCOMP_RET_ALLOW
}

// callData is the kernel's seccomp_data, as the words that a program loads.
type callData [16]uint32

func (c Call) data() callData {
	data := callData{offsetNumber / 4: c.Number, offsetArch / 4: nativeABI().audit}
	for i, arg := range c.Args {
		data[offsetArgs/4+2*i], data[offsetArgs/4+2*i+1] = uint32(arg), uint32(arg>>32)
	}
	return data
}

// evaluate returns a program's verdict, as the kernel would. It knows the instructions that lockrun and
// libseccomp emit, and takes any other for a refusal.
func (c code) evaluate(data callData) uint32 {
	var a uint32
	for pc := 0; ; pc++ {
		switch i := c[pc]; i.Code {
		case opReturn:
			return i.K
		case opLoad:
			a = data[i.K/4]
		case opAnd:
			a &= i.K
		case opJump:
			pc += int(i.K)
		case opEqual:
			pc += branch(i, a == i.K)
		case opAbove:
			pc += branch(i, a > i.K)
		case opAtLeast:
			pc += branch(i, a >= i.K)
		case opAnyBit:
			pc += branch(i, a&i.K != 0)
		default:
			return unix.SECCOMP_RET_KILL_PROCESS
		}
	}
}

// stricter returns the verdict that the kernel takes of two filters' verdicts. Of equal actions, the later filter's wins.
func stricter(earlier, later uint32) uint32 {
	if int32(earlier&unix.SECCOMP_RET_ACTION_FULL) < int32(later&unix.SECCOMP_RET_ACTION_FULL) {
		return earlier
	}
	return later
}
