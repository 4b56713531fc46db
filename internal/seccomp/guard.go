package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"
)

// guardCode holds a sandbox's promises that only seccomp can hold, whatever the profile allows.
// It expects the call's number to be loaded, and leaves it so.
func guardCode(abi abi) (program code) {
	for _, rule := range []struct {
		calls []string
		check code
	}{
		// No setuid or setgid file is left in a shared path.
		{[]string{"chmod", "fchmod", "creat", "mknod"}, refuseSetID(1)},
		{[]string{"fchmodat", "fchmodat2", "mknodat"}, refuseSetID(2)},
		{[]string{"open"}, refuseCreatingSetID(1)},
		{[]string{"openat"}, refuseCreatingSetID(2)},
		// These take the mode through memory, which seccomp cannot read.
		{[]string{"openat2", "io_uring_setup"}, refuse(unix.ENOSYS)},
		// No input is pushed into a terminal.
		{[]string{"ioctl"}, slices.Concat(loadArg(1),
			when(unix.BPF_JEQ, unix.TIOCSTI, refuse(unix.EPERM)),
			when(unix.BPF_JEQ, unix.TIOCLINUX, refuse(unix.EPERM)))},
		// The caller's session keyring is inherited, and no namespace hides it.
		{[]string{"keyctl", "add_key", "request_key"}, refuse(unix.EPERM)},
	} {
		for _, name := range rule.calls {
			if number, exists := abi.number(name); exists {
				program = append(program, when(unix.BPF_JEQ, number, rule.check, load(offsetNumber))...)
			}
		}
	}
	return program
}

func refuseSetID(modeArg uint32) code {
	return slices.Concat(loadArg(modeArg), when(unix.BPF_JSET, unix.S_ISUID|unix.S_ISGID, refuse(unix.EPERM)))
}

// refuseCreatingSetID reads the mode only when the flags say that it is meant: it is garbage otherwise.
func refuseCreatingSetID(flagsArg uint32) code {
	const creates = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY
	return slices.Concat(loadArg(flagsArg), when(unix.BPF_JSET, creates, refuseSetID(flagsArg+1)))
}
