package fstree

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// LockDir takes a flock(2) on the directory at a path. It tries again if that was renamed while it waited.
func LockDir(path string, how int) (*os.File, error) {
	for {
		dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
		if err != nil {
			return nil, err
		}
		if err := Flock(dir, how); err != nil {
			dir.Close()
			return nil, err
		}
		locked, _ := dir.Stat()
		if current, err := os.Stat(path); err == nil && os.SameFile(locked, current) {
			return dir, nil
		}
		dir.Close()
	}
}

// Flock is flock(2), called again when a signal interrupts the wait.
func Flock(file *os.File, how int) error {
	for {
		if err := unix.Flock(int(file.Fd()), how); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
