package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"
)

// deviceKinds is the bit that the modes of both kinds of device have, and no other that mknod takes.
const deviceKinds = unix.S_IFCHR & unix.S_IFBLK

// guardCode holds a sandbox's promises that only seccomp can hold, whatever the profile allows.
// It expects the call's number to be loaded, and leaves it so.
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
		// Nor a device. Making a whiteout, the character device 0:0, takes no capability.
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
		for _, name := range rule.calls {
			if number, exists := abi.number(name); exists {
				program = append(program, when(unix.BPF_JEQ, number, rule.check, load(offsetNumber))...)
			}
		}
	}
	return program
}

func refuseBits(arg, bits uint32) code {
	return slices.Concat(loadArg(arg), when(unix.BPF_JSET, bits, refuse(unix.EPERM)))
}

// refuseCreatingSetID reads the mode only when the flags say that it is meant: it is garbage otherwise.
func refuseCreatingSetID(flagsArg, setID uint32) code {
	const creates = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY
	return slices.Concat(loadArg(flagsArg), when(unix.BPF_JSET, creates, refuseBits(flagsArg+1, setID)))
}
