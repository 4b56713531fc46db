package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"
)

// deviceKinds is the mode bit that character and block devices share. No other type that mknod accepts has it.
const deviceKinds = unix.S_IFCHR & unix.S_IFBLK

// guardCode enforces the guarantees of a sandbox that need seccomp, whatever the profile allows.
// It expects the call's number to be loaded, and leaves it loaded.
func guardCode(abi abi, allowSetID bool) (program code) {
	setID := uint32(unix.S_ISUID | unix.S_ISGID)
	if allowSetID {
		setID = 0
	}
	for _, rule := range []struct {
		calls []string
		check code
	}{
		// No setuid or setgid file is left in a shared path.
		{[]string{"chmod", "fchmod", "creat"}, refuseBits(1, setID)},
		{[]string{"fchmodat", "fchmodat2"}, refuseBits(2, setID)},
		{[]string{"open"}, refuseCreatingSetID(1, setID)},
		{[]string{"openat"}, refuseCreatingSetID(2, setID)},
		// No device node is left either. Creating a whiteout, the character device 0:0, needs no capability.
		{[]string{"mknod"}, refuseBits(1, setID|deviceKinds)},
		{[]string{"mknodat"}, refuseBits(2, setID|deviceKinds)},
		{[]string{"renameat2"}, refuseBits(4, unix.RENAME_WHITEOUT)},
		// These take the mode through memory, which seccomp cannot read.
		{[]string{"openat2", "io_uring_setup"}, refuse(unix.ENOSYS)},
		// No input is pushed into a terminal.
		{[]string{"ioctl"}, slices.Concat(loadArg(1),
			when(unix.BPF_JEQ, unix.TIOCSTI, refuse(unix.EPERM)),
			when(unix.BPF_JEQ, unix.TIOCLINUX, refuse(unix.EPERM)))},
		// The caller's session keyring is inherited, and no namespace hides it.
		{[]string{"keyctl", "add_key", "request_key"}, refuse(unix.EPERM)},
	} {
		program = append(program, abi.onCalls(rule.calls, rule.check, load(offsetNumber))...)
	}
	return program
}

func refuseBits(arg, bits uint32) code {
	return slices.Concat(loadArg(arg), when(unix.BPF_JSET, bits, refuse(unix.EPERM)))
}

// refuseCreatingSetID reads the mode only if the flags create a file. Otherwise that argument is garbage.
func refuseCreatingSetID(flagsArg, setID uint32) code {
	const creates = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY
	return slices.Concat(loadArg(flagsArg), when(unix.BPF_JSET, creates, refuseBits(flagsArg+1, setID)))
}
