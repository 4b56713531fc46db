package oci

import (
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// dial connects to a Unix stream socket, whatever the length of its path.
func dial(path string) (int, error) {
	if len(path) >= len(unix.RawSockaddrUnix{}.Path) {
		dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return -1, err
		}
		defer unix.Close(dir)
		path = procfd.Path(dir) + "/" + filepath.Base(path)
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err := unix.Connect(socket, &unix.SockaddrUnix{Name: path}); err != nil {
		unix.Close(socket)
		return -1, err
	}
	return socket, nil
}

// sendFile sends a message with a descriptor to whoever listens at path.
func sendFile(path string, message []byte, fd int) error {
	socket, err := dial(path)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	defer unix.Close(socket)
	for rights := unix.UnixRights(fd); len(message) > 0; rights = nil {
		count, err := unix.SendmsgN(socket, message, rights, nil, unix.MSG_NOSIGNAL)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		message = message[count:]
	}
	return nil
}

// seccompAgent returns a function that sends a filter's listener to the profile's agent.
func (c *Container) seccompAgent(profile *specs.LinuxSeccomp, status specs.ContainerState, pid int) func(fd int) error {
	return func(fd int) error {
		defer unix.Close(fd)
		message, err := json.Marshal(specs.ContainerProcessState{
			Version: specs.Version, Fds: []string{specs.SeccompFdName}, Pid: pid,
			Metadata: profile.ListenerMetadata, State: c.ociState(status, c.process.Pid),
		})
		if err == nil {
			err = sendFile(profile.ListenerPath, message, fd)
		}
		if err != nil {
			return fmt.Errorf("failed to connect with seccomp agent: %w", err)
		}
		return nil
	}
}
