package oci

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
)

// A container under a systemd service reports that it is ready on a socket of lockrun's. It never gets
// systemd's own, through which it could do much more.
const (
	notifyVariable = "NOTIFY_SOCKET"
	notifyInside   = "/run/notify"
	notifyName     = "notify.sock"
	barrierMillis  = 30_000
)

func (c *Container) offerNotifySocket(spec *specs.Spec) error {
	if os.Getenv(notifyVariable) == "" {
		return nil
	}
	dir := filepath.Join(c.dir.path, notifyDir)
	if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	spec.Mounts = append(spec.Mounts, specs.Mount{Destination: notifyInside, Source: dir, Options: []string{"bind", "ro", "nosuid", "nodev", "noexec"}})
	spec.Process.Env = append(spec.Process.Env, notifyVariable+"="+notifyInside+"/"+notifyName)
	return nil
}

// readiness is the socket on which a container says that it is ready. It is nil if there is no such socket.
type readiness struct {
	socket int
	events event.Sink
}

func (c *Container) listenForReadiness() (*readiness, error) {
	if os.Getenv(notifyVariable) == "" || !c.dir.has(notifyDir) {
		return nil, nil
	}
	path := c.dir.socketPath(notifyDir + "/" + notifyName)
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		_ = unix.Unlink(path) // from a start that was interrupted
		err = errors.Join(unix.Bind(socket, &unix.SockaddrUnix{Name: path}), unix.Chmod(path, 0o777))
	}
	if err != nil {
		return nil, fmt.Errorf("make the container's %s: %w", notifyVariable, err)
	}
	return &readiness{socket, c.events}, nil
}

// forward waits until the container is ready or gone, and tells systemd that mainPid is the service.
func (r *readiness) forward(process processID, mainPid int) {
	if r == nil {
		return
	}
	watched := []unix.PollFd{{Fd: int32(r.socket), Events: unix.POLLIN}}
	timeout := 0 // if it is gone already, only the messages already sent count
	if pidfd, err := process.open(); err == nil {
		defer unix.Close(pidfd)
		watched, timeout = append(watched, unix.PollFd{Fd: int32(pidfd), Events: unix.POLLIN}), -1
	}
	for buffer := make([]byte, 4096); ; {
		if _, err := unix.Poll(watched, timeout); errors.Is(err, unix.EINTR) {
			continue
		} else if watched[0].Revents == 0 {
			return
		}
		size, _ := unix.Read(r.socket, buffer)
		if slices.Contains(strings.Split(string(buffer[:max(size, 0)]), "\n"), "READY=1") {
			break
		}
	}
	if err := notifySystemd(fmt.Sprintf("READY=1\nMAINPID=%d\n", mainPid)); err != nil {
		r.events.Emit(event.Failure{Err: fmt.Errorf("pass READY=1 on to %s: %w", notifyVariable, err)})
	}
	// Later messages go nowhere, but their senders must not block.
	go func() {
		for buffer := make([]byte, 1); ; {
			if _, err := unix.Read(r.socket, buffer); err != nil {
				return
			}
		}
	}()
}

// notifySystemd waits until systemd has read the message, since it must look the sender up.
func notifySystemd(message string) error {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	address := &unix.SockaddrUnix{Name: os.Getenv(notifyVariable)}
	var barrier [2]int
	if err := errors.Join(unix.Sendto(socket, []byte(message), 0, address), unix.Pipe2(barrier[:], unix.O_CLOEXEC)); err != nil {
		return err
	}
	defer unix.Close(barrier[0])
	err = unix.Sendmsg(socket, []byte("BARRIER=1"), unix.UnixRights(barrier[1]), address, 0)
	unix.Close(barrier[1])
	if err == nil {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(barrier[0])}}, barrierMillis)
	}
	return err
}
