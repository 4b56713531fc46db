package why

import (
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/seccomp"
)

// watchedCall is a system call that can meet a file or an address that the sandbox refuses.
type watchedCall struct {
	name string
	// when spares the notifications that could tell nothing.
	when []seccomp.ArgTest
	see  func(*observation, caller)
}

// realpathBuffer is the size with which glibc's realpath calls readlink, for every component of a path. Those calls
// are not watched: they are three quarters of all that gcc makes, and would double the time of a build.
const realpathBuffer = 1023

// noArg stands for an argument that a call lacks.
const noArg = -1

// operand says which of a call's arguments name a file, and what the call does with it.
type operand struct {
	dir, path int
	// flags is the argument that may have AT_SYMLINK_NOFOLLOW.
	flags  int
	access access
}

func plain(path int, a access) operand         { return operand{noArg, path, noArg, a} }
func at(dir int, a access) operand             { return operand{dir, dir + 1, noArg, a} }
func atFlags(flags int, a access) operand      { return operand{0, 1, flags, a} }
func lacks(arg, flag uint32) []seccomp.ArgTest { return []seccomp.ArgTest{{Index: arg, Mask: flag}} }

func onFiles(operands ...operand) func(*observation, caller) {
	return func(o *observation, c caller) {
		for _, operand := range operands {
			o.seeFile(c, operand)
		}
	}
}

// onOpen is for a call whose open flags follow its path.
func onOpen(file operand) func(*observation, caller) {
	return func(o *observation, c caller) {
		opened := file
		opened.access = accessOfOpen(c.Int(file.path + 1))
		o.seeFile(c, opened)
	}
}

func accessOfOpen(flags int) access {
	switch {
	case flags&unix.O_PATH != 0:
		return probe
	case flags&unix.O_TMPFILE == unix.O_TMPFILE:
		return probeWritable // a program that is refused makes a named file next
	case flags&unix.O_CREAT != 0 && flags&unix.O_EXCL != 0:
		return create
	case flags&unix.O_CREAT != 0:
		return createOrModify
	case flags&unix.O_ACCMODE != unix.O_RDONLY:
		return modify
	}
	return read
}

// onAccess is for a call whose mode, as for access(2), follows its path.
func onAccess(file operand) func(*observation, caller) {
	return func(o *observation, c caller) {
		probed := file
		if c.Int(file.path+1)&unix.W_OK != 0 {
			probed.access = probeWritable
		}
		o.seeFile(c, probed)
	}
}

// watchedCalls has those of every machine. One that this machine lacks is skipped.
func watchedCalls() []watchedCall {
	return []watchedCall{
		{"openat", nil, onOpen(at(0, read))},
		{"open", nil, onOpen(plain(0, read))},
		{"creat", nil, onFiles(plain(0, createOrModify))},
		{"newfstatat", lacks(3, unix.AT_EMPTY_PATH), onFiles(atFlags(3, probe))},
		{"statx", lacks(2, unix.AT_EMPTY_PATH), onFiles(atFlags(2, probe))},
		{"stat", nil, onFiles(plain(0, probe))},
		{"lstat", nil, onFiles(plain(0, probeLink))},
		{"readlink", []seccomp.ArgTest{seccomp.IsNot(2, realpathBuffer)}, onFiles(plain(0, probeLink))},
		{"readlinkat", []seccomp.ArgTest{seccomp.IsNot(3, realpathBuffer)}, onFiles(at(0, probeLink))},
		{"access", nil, onAccess(plain(0, probe))},
		{"faccessat", nil, onAccess(at(0, probe))},
		{"faccessat2", nil, onAccess(atFlags(3, probe))},
		{"chdir", nil, onFiles(plain(0, enter))},
		{"execve", nil, onFiles(plain(0, execute))},
		{"execveat", nil, onFiles(atFlags(4, execute))},

		{"mkdir", nil, onFiles(plain(0, createDir))},
		{"mkdirat", nil, onFiles(at(0, createDir))},
		{"mknod", nil, onFiles(plain(0, create))},
		{"mknodat", nil, onFiles(at(0, create))},
		{"symlink", nil, onFiles(plain(1, create))},
		{"symlinkat", nil, onFiles(at(1, create))},
		{"link", nil, onFiles(plain(0, probeLink), plain(1, create))},
		{"linkat", nil, onFiles(at(0, probeLink), at(2, create))},
		{"unlink", nil, onFiles(plain(0, remove))},
		{"unlinkat", nil, onFiles(at(0, remove))},
		{"rmdir", nil, onFiles(plain(0, remove))},
		{"rename", nil, onFiles(plain(0, remove), plain(1, replace))},
		{"renameat", nil, onFiles(at(0, remove), at(2, replace))},
		{"renameat2", nil, onFiles(at(0, remove), at(2, replace))},
		{"truncate", nil, onFiles(plain(0, modify))},
		{"chmod", nil, onFiles(plain(0, modify))},
		{"fchmodat", nil, onFiles(at(0, modify))},
		{"fchmodat2", nil, onFiles(atFlags(3, modify))},
		{"chown", nil, onFiles(plain(0, modify))},
		{"fchownat", nil, onFiles(atFlags(4, modify))},
		{"utimensat", []seccomp.ArgTest{seccomp.IsNot(1, 0)}, onFiles(atFlags(3, modify))},

		{"connect", nil, func(o *observation, c caller) { o.seeDestination(c, 1) }},
		{"sendto", []seccomp.ArgTest{seccomp.IsNot(5, 0)}, func(o *observation, c caller) { o.seeDestination(c, 4) }},
		{"bind", nil, (*observation).seeBind},
	}
}

func watchedCallsByNumber() map[uint32]watchedCall {
	byNumber := map[uint32]watchedCall{}
	for _, call := range watchedCalls() {
		if number, exists := seccomp.Number(call.name); exists {
			byNumber[number] = call
		}
	}
	return byNumber
}
