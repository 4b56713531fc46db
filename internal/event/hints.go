package event

import (
	"fmt"
	"strings"
	"syscall"
)

// The hints for limits are in limits.go.
// A hint follows a failure that the sandbox may have caused, and names the option that would cure it.

// NotShared is a path that the command names, and that the sandbox does not show.
type NotShared struct{ Path string }

func (e NotShared) Message() string {
	return fmt.Sprintf("%s is outside the shared paths; share it with -r (--read) %[1]s", e.Path)
}

// CwdNotShared is a working directory that is too broad to share by default, such as HOME.
type CwdNotShared struct{ Dir string }

func (e CwdNotShared) Message() string {
	return "the working directory " + e.Dir + " holds too much to share by default; share a file with -r FILE, or a directory with -w DIR"
}

// KilledBySeccomp is a command that the user's own profile killed.
type KilledBySeccomp struct{}

func (KilledBySeccomp) Message() string {
	return "killed for a system call; allow it in the --seccomp profile"
}

// ProgramNotFound is a command that is not on the sandbox's PATH.
type ProgramNotFound struct {
	Name string
	// ToShare is set if the host has the program outside the shared paths.
	ToShare string
}

func (e ProgramNotFound) Message() string {
	if e.ToShare != "" {
		return e.Name + ": not found: " + NotShared{e.ToShare}.Message()
	}
	return e.Name + ": command not found"
}

// InterpreterNotFound is a program whose #! line or ELF loader leads nowhere in the sandbox.
type InterpreterNotFound struct {
	Name string
	// Interpreter is empty if it is not known. ToShare is set if the host has it outside the shared paths.
	Interpreter, ToShare string
}

func (e InterpreterNotFound) Message() string {
	line := e.Name + ": its interpreter was not found"
	switch {
	case e.ToShare != "":
		return line + ": " + NotShared{e.ToShare}.Message()
	case e.Interpreter != "":
		return line + ": " + e.Interpreter
	}
	return line
}

// ProgramNotExecutable is a file that execve refused.
type ProgramNotExecutable struct {
	Name  string
	Errno syscall.Errno
}

func (e ProgramNotExecutable) Message() string {
	if e.Errno == syscall.ENOEXEC {
		return e.Name + ": not a program for this machine, nor a script with a #! line"
	}
	return fmt.Sprintf("%s: cannot be executed: %v", e.Name, e.Errno)
}

// CommitNotSigned follows a command in which git asked for a signature.
type CommitNotSigned struct{}

func (CommitNotSigned) Message() string {
	return "git could not sign, as commit.gpgsign or tag.gpgsign asks, since your key stays outside the sandbox; " +
		"sign on the host, for instance with git commit --amend --no-edit"
}

// Obstacle is something that works in a sandbox with namespaces, and is refused without them.
type Obstacle int

// The obstacles. A command is seen to meet each, except TempPathNamed: that is a path in its arguments or its script.
const (
	NoObstacle Obstacle = iota
	TempPathNamed
	TempFileRefused
	IPSocketRefused
	NetlinkSocketRefused
	UnixSocketRefused
	SystemVIPCRefused
	XattrRefused
	PtraceRefused
)

const withoutNamespaces = "without namespaces (--isolation landlock) "

// ObstacleMet follows a failure under --isolation landlock. A program may only have probed, as Java
// does for IP sockets, so the message does not claim to know the cause.
type ObstacleMet struct {
	Obstacle Obstacle
	// Path and the TempDir that holds it are set for the two obstacles that concern temporary files.
	Path, TempDir string
	// RanJava is set if a JVM, which ignores TMPDIR, ran while /tmp was closed.
	RanJava bool
}

func (e ObstacleMet) Message() string {
	var hints []string
	if e.Obstacle != NoObstacle {
		verb := "was refused"
		if e.Obstacle == TempPathNamed {
			verb = "uses"
		}
		what, why := e.describe()
		hints = append(hints, "the command may have failed because it "+verb+" "+what+": "+withoutNamespaces+why)
	}
	if e.RanJava {
		hints = append(hints, `if Java needs temporary files under --isolation landlock, give it -Djava.io.tmpdir="$TMPDIR"`)
	}
	return strings.Join(hints, "; ")
}

func (e ObstacleMet) describe() (what, why string) {
	switch e.Obstacle {
	case IPSocketRefused:
		return "an IP socket", "there is not even a loopback; allow the network with --net host"
	case NetlinkSocketRefused:
		return "a netlink socket, as for listing network interfaces", "it would show the host's; allow it with --net host"
	case UnixSocketRefused:
		return "a Unix socket", "this kernel's Landlock could not keep it from the host's sockets"
	case SystemVIPCRefused:
		return "System V IPC or a message queue", "these would be the host's"
	case XattrRefused:
		return "an extended attribute or ACL", "none can be set"
	case PtraceRefused:
		return "ptrace", "a tracer such as strace can attach only to its own descendants"
	}
	return e.Path, "the host's " + e.TempDir + " is closed; have the program use $TMPDIR, or share a directory there with -w"
}
