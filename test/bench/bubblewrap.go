package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/lockrun/lockrun/internal/seccomp"
)

// bareBubblewrap does what a plain run does, in the least sandbox that can run it.
func bareBubblewrap(plain command, options ...string) command {
	c := plain
	c.program, c.args = "bwrap", []string{
		"--unshare-all", "--die-with-parent", "--ro-bind", "/usr", "/usr",
		"--symlink", "usr/bin", "/bin", "--symlink", "usr/lib", "/lib", "--symlink", "usr/lib64", "/lib64",
		"--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp",
	}
	c.args = append(append(c.args, options...), "/usr/bin/true")
	return c
}

// equalBubblewrap adds the other mounts that the plain run has, and the very filter that it loads.
func (b *bench) equalBubblewrap(dir string, plain command) (command, error) {
	listing := plain
	listing.args = []string{"--", "cat", "/proc/self/mountinfo"}
	text, _, err := b.call(listing)
	if err != nil {
		return command{}, err
	}
	mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(text), nil)
	if err != nil {
		return command{}, fmt.Errorf("read the sandbox's mounts: %w", err)
	}
	var options []string
	for _, m := range mounts {
		switch top, _, _ := strings.Cut(m.Mountpoint[1:], "/"); {
		case top == "", top == "proc", top == "dev", m.Mountpoint == "/usr", m.Mountpoint == "/tmp":
		case m.Source == "scratch":
			options = append(options, "--tmpfs", m.Mountpoint)
		default:
			options = append(options, "--ro-bind", m.Mountpoint, m.Mountpoint)
		}
	}
	c := bareBubblewrap(plain, append(options, "--seccomp", "3")...)
	c.extraFile = filepath.Join(dir, "filter")
	return c, writeDefaultFilter(c.extraFile)
}

func writeDefaultFilter(path string) error {
	profile, err := seccomp.DefaultProfile()
	if err != nil {
		return err
	}
	filter, err := seccomp.Load(profile, seccomp.Options{Guard: true})
	if err != nil {
		return err
	}
	return os.WriteFile(path, filter.Program(), 0o644)
}
