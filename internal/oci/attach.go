package oci

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// Attachment is the flags that say how a process is connected to its caller.
type Attachment struct {
	Detach                              bool
	ConsoleSocket, PidfdSocket, PidFile string
	PreserveFDs                         int
}

// attached is a process's connections to its caller.
type attached struct {
	Attachment
	// files become the process's descriptors.
	files []int
	// terminal relays a pty to the caller's terminal.
	terminal *stdio.Terminal
	// drained is closed when a pty that is relayed to a file or pipe has no more output.
	drained chan struct{}
	// first is set for the container's first process.
	first bool
	// wrotePidFile is set once PidFile names the process.
	wrotePidFile bool
}

func (a Attachment) attach(process *specs.Process, first bool) (*attached, error) {
	switch {
	case a.Detach && process.Terminal && a.ConsoleSocket == "":
		return nil, errors.New("cannot allocate tty if lockrun will detach without setting console socket")
	case a.ConsoleSocket != "" && (!a.Detach || !process.Terminal):
		return nil, errors.New("cannot use console socket if lockrun will not detach or allocate tty")
	case a.PreserveFDs < 0:
		return nil, errors.New("--preserve-fds cannot be negative")
	}
	activated := 0
	if first && os.Getenv("LISTEN_PID") == strconv.Itoa(os.Getpid()) {
		if activated, _ = strconv.Atoi(os.Getenv("LISTEN_FDS")); activated > 0 {
			process.Env = append(process.Env, "LISTEN_FDS="+strconv.Itoa(activated), "LISTEN_PID=1")
			if names, set := os.LookupEnv("LISTEN_FDNAMES"); set {
				process.Env = append(process.Env, "LISTEN_FDNAMES="+names)
			}
		}
	}
	result := &attached{Attachment: a, first: first}
	for fd := range 3 + max(activated, 0) + a.PreserveFDs {
		// lockrun's own descriptors are all close-on-exec, and an inherited one cannot be.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
			return nil, fmt.Errorf("unable to stat preserved-fd %d: the caller did not pass it", fd)
		}
		result.files = append(result.files, fd)
	}
	return result, nil
}

func (a *attached) openTerminal(process *engine.Process, spec *specs.Process, console bool) {
	if spec.Terminal {
		process.OpenTerminal(engine.Terminal{Replaces: []int{0, 1, 2}, Console: console, Size: spec.ConsoleSize, Owner: spec.User.UID, Opened: a.takeMaster})
	}
}

func (a *attached) takeMaster(master int) error {
	switch {
	case a.Detach:
		defer unix.Close(master)
		if err := sendFile(a.ConsoleSocket, []byte("/dev/ptmx"), master); err != nil {
			return fmt.Errorf("send the pty to --console-socket: %w", err)
		}
		return nil
	case stdio.IsTerminal(0) && stdio.IsTerminal(1):
		a.terminal = stdio.NewTerminal([]int{0, 1}, true)
		return a.terminal.Open(master)
	}
	modes, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err == nil {
		modes.Oflag &^= unix.ONLCR // whatever reads a file or a pipe wants plain newlines
		err = unix.IoctlSetTermios(master, unix.TCSETS, modes)
	}
	a.drained = make(chan struct{})
	go func() {
		defer close(a.drained)
		_, _ = io.Copy(stdio.File(1), stdio.File(master))
	}()
	go func() { _, _ = io.Copy(stdio.File(master), stdio.File(0)) }()
	return err
}

// reportPid serves --pidfd-socket and --pid-file.
func (a *attached) reportPid(pid int) error {
	if a.PidfdSocket != "" {
		pidfd, err := unix.PidfdOpen(pid, 0)
		if err == nil {
			defer unix.Close(pidfd)
			name := "setns" // these are runc's names for the two kinds
			if a.first {
				name = "standard"
			}
			err = sendFile(a.PidfdSocket, []byte(name), pidfd)
		}
		if err != nil {
			return fmt.Errorf("send the pidfd to --pidfd-socket: %w", err)
		}
	}
	if a.PidFile != "" {
		if err := fstree.WriteFile(a.PidFile, []byte(strconv.Itoa(pid)), fstree.WriteOptions{Mode: 0o666}); err != nil {
			return fmt.Errorf("write --pid-file %w", err)
		}
		a.wrotePidFile = true
	}
	return nil
}

// removePidFile is for a process that failed to start. conmon takes the file as proof that it started.
func (a *attached) removePidFile() {
	if a.wrotePidFile {
		_ = os.Remove(a.PidFile)
	}
}

// wait forwards signals until the process ends, calls afterExit, and returns the exit status.
func (a *attached) wait(pid int, signals *signalRelay, afterExit func()) int {
	if a.terminal != nil {
		a.terminal.Start()
	}
	status := signals.forwardUntilExit(pid, a.terminal)
	afterExit()
	a.close()
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// close waits for the terminal's last output.
func (a *attached) close() {
	if a.terminal != nil {
		a.terminal.Close()
	}
	if a.drained != nil {
		<-a.drained
	}
}
