package seccomp

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"
)

// code is a sequence of BPF instructions that either returns a verdict or falls off its end.
type code []unix.SockFilter

// Offsets into the kernel's seccomp_data.
const (
	offsetNumber = 0
	offsetArch   = 4
	offsetArgs   = 16
)

func load(offset uint32) code {
	return code{{Code: opLoad, K: offset}}
}

// loadArg loads an argument's low half, which is all that the kernel reads of an int.
func loadArg(index uint32) code { return load(offsetArgs + 8*index) }

func answer(verdict uint32) code { return code{{Code: opReturn, K: verdict}} }

func refuse(errno unix.Errno) code { return answer(unix.SECCOMP_RET_ERRNO | uint32(errno)) }

// when runs body if the comparison of the loaded value with k holds.
func when(comparison uint16, k uint32, body ...code) code {
	steps := slices.Concat(body...)
	test := unix.SockFilter{Code: unix.BPF_JMP | comparison | unix.BPF_K, K: k}
	if len(steps) <= 255 {
		test.Jf = uint8(len(steps))
		return slices.Concat(code{test}, steps)
	}
	test.Jt = 1
	return slices.Concat(code{test, {Code: opJump, K: uint32(len(steps))}}, steps)
}

// unless runs body, which must be short, if the loaded value is not k.
func unless(k uint32, body code) code {
	return append(code{{Code: opEqual, K: k, Jt: uint8(len(body))}}, body...)
}

// whenBetween runs body if low < the loaded value < high.
func whenBetween(low, high uint32, body code) code {
	return when(unix.BPF_JGT, low, code{{Code: opAtLeast, K: high, Jt: uint8(len(body))}}, body)
}

func (c code) encode() []byte {
	program, _ := binary.Append(nil, binary.NativeEndian, []unix.SockFilter(c)) // fixed-size values cannot fail
	return program
}

func decode(program []byte) code {
	decoded := make([]unix.SockFilter, len(program)/unix.SizeofSockFilter)
	_, _ = binary.Decode(program, binary.NativeEndian, decoded) // it is sized to fit
	return decoded
}
