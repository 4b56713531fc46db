package seccomp

import (
	"encoding/binary"
	"runtime"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// judge interprets a compiled program for a call whose arguments are all zero.
func judge(t *testing.T, encoded []byte, arch, number uint32) uint32 {
	program := make([]unix.SockFilter, len(encoded)/unix.SizeofSockFilter)
	if _, err := binary.Decode(encoded, binary.NativeEndian, program); err != nil {
		t.Fatal(err)
	}
	var loaded uint32
	for i := 0; ; i++ {
		step := program[i]
		holds, isJump := map[uint16]bool{
			unix.BPF_JMP | unix.BPF_JEQ: loaded == step.K, unix.BPF_JMP | unix.BPF_JGT: loaded > step.K,
			unix.BPF_JMP | unix.BPF_JGE: loaded >= step.K, unix.BPF_JMP | unix.BPF_JSET: loaded&step.K != 0,
		}[step.Code]
		switch {
		case isJump && holds:
			i += int(step.Jt)
		case isJump:
			i += int(step.Jf)
		case step.Code == unix.BPF_JMP|unix.BPF_JA:
			i += int(step.K)
		case step.Code == unix.BPF_LD|unix.BPF_W|unix.BPF_ABS:
			loaded = map[uint32]uint32{offsetNumber: number, offsetArch: arch}[step.K]
		case step.Code == unix.BPF_RET:
			return step.K
		default:
			t.Fatalf("unknown instruction %+v", step)
		}
	}
}

func TestPrelude(t *testing.T) {
	const allow, eperm, enosys = unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM), unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	native, other := machineABIs[runtime.GOARCH][0], machineABIs[runtime.GOARCH][len(machineABIs[runtime.GOARCH])-1]
	rules := func(action specs.LinuxSeccompAction) []specs.LinuxSyscall {
		return []specs.LinuxSyscall{{Names: []string{"read", "mseal"}, Action: action}}
	}
	newest := specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: []specs.LinuxSyscall{{Names: []string{"listns"}, Action: specs.ActErrno}}}
	allowList := specs.LinuxSeccomp{DefaultAction: specs.ActErrno, Syscalls: rules(specs.ActAllow)}
	denyList := specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Syscalls: rules(specs.ActErrno)}
	twoABIs := allowList
	twoABIs.Architectures = []specs.Arch{native.name, other.name}
	for name, c := range map[string]struct {
		profile      specs.LinuxSeccomp
		abi          abi
		number, want uint32
	}{
		"listed":                   {allowList, native, unix.SYS_READ, allow},
		"listed and recent":        {allowList, native, unix.SYS_MSEAL, allow},
		"older than the profile":   {allowList, native, unix.SYS_MSEAL - 1, eperm},
		"newer than the profile":   {allowList, native, unix.SYS_MSEAL + 1, enosys},
		"denied and recent":        {denyList, native, unix.SYS_MSEAL, eperm},
		"denied and newest":        {newest, native, unix.SYS_LISTNS, eperm},
		"newer than a deny list":   {denyList, native, unix.SYS_MSEAL + 1, allow},
		"unlisted architecture":    {allowList, other, unix.SYS_MSEAL, unix.SECCOMP_RET_KILL_THREAD},
		"recent on the second ABI": {twoABIs, other, unix.SYS_MSEAL, allow},
		"newer on the second ABI":  {twoABIs, other, unix.SYS_MSEAL + 1, enosys},
	} {
		filter, err := Load(&c.profile, Options{})
		if err != nil {
			t.Fatal(err)
		}
		if got := judge(t, filter.program, c.abi.audit, c.number); got != c.want {
			t.Errorf("%s: got %#x, want %#x", name, got, c.want)
		}
	}
}
