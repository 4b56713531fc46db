package seccomp

import (
	"io"
	"os"
	"slices"

	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

// export returns libseccomp's program. It goes through a file because exporting to memory needs libseccomp 2.6.
func export(filter *libseccomp.ScmpFilter) (code, error) {
	fd, err := unix.MemfdCreate("seccomp", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "seccomp")
	defer file.Close()
	if err := filter.ExportBPF(file); err != nil {
		return nil, err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	program, err := io.ReadAll(file)
	return decode(program), err
}

// withNumberLoaded enters each ABI's part of libseccomp's program with the call's number loaded. libseccomp 2.5 leaves
// that load out if the rule that it would put first is for a call that the ABI lacks, and then none of the ABI's rules match.
func withNumberLoaded(program code, abis []abi) code {
	var entries code
	for _, abi := range abis {
		jump := code{{Code: opJump, K: uint32(len(entries) + startOfPart(program, abi.audit))}}
		entries = slices.Concat(load(offsetArch), when(unix.BPF_JEQ, abi.audit, load(offsetNumber), jump), entries)
	}
	return append(entries, program...)
}

// startOfPart follows the tests of the architecture that libseccomp's program begins with, and returns where they lead.
func startOfPart(program code, audit uint32) int {
	for pc := len(load(offsetArch)); ; pc++ {
		switch instruction := program[pc]; {
		case instruction.Code == opJump:
			pc += int(instruction.K)
		case instruction.Code != opEqual:
			return pc
		case instruction.K == audit:
			return pc + 1 + int(instruction.Jt)
		default:
			pc += int(instruction.Jf)
		}
	}
}
