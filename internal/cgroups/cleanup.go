package cgroups

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// undo is one step of a cleanup. It writes value to the file at path, or removes the directory if value is empty.
type undo struct{ path, value string }

// cleanup is the steps that remove a group. A janitor process has a copy of them, and runs it if lockrun dies first.
type cleanup struct {
	steps   []undo
	janitor *nsexec.Janitor
}

func (c *cleanup) prepend(step undo) { c.steps = slices.Insert(c.steps, 0, step) }

// makeDirs starts the janitor first, so that the directories never exist without it.
func (g *Group) makeDirs(dirs []string) error {
	if len(dirs) == 0 {
		return nil
	}
	for _, dir := range dirs {
		g.cleanup.prepend(undo{path: dir})
	}
	if dir, file, _, thawed := g.freezer(); g.freezes && dir != "" { // a frozen process never learns that lockrun is gone
		g.cleanup.prepend(undo{path: dir + "/" + file, value: thawed})
	}
	if err := g.cleanup.startJanitor(); err != nil {
		return err
	}
	for _, dir := range dirs {
		if err := unix.Mkdir(dir, 0o755); err != nil {
			return fmt.Errorf("create the cgroup %s: %w", dir, err)
		}
	}
	return nil
}

func (c *cleanup) startJanitor() (err error) {
	c.janitor, err = nsexec.StartJanitor(func(p *nsexec.Plan) {
		for _, step := range c.steps {
			if step.value == "" {
				planRemoval(p, p.String(step.path), 4*time.Millisecond)
			} else {
				p.Write(p.Open(step.path, unix.O_WRONLY).Tolerate(unix.ENOENT).Result(), step.value).Tolerate(unix.EBADF)
			}
		}
	})
	return err
}

// planRemoval retries with growing delays while the group's processes are still dying.
func planRemoval(p *nsexec.Plan, dir nsexec.Address, wait time.Duration) {
	removal := p.Call(unix.SYS_UNLINKAT, unix.AT_FDCWD, dir, unix.AT_REMOVEDIR).Tolerate(unix.ENOENT, unix.EBUSY)
	if wait > time.Minute {
		return
	}
	p.If(removal.Result(), -1, -int(unix.EBUSY), func() {
		p.Call(unix.SYS_NANOSLEEP, nsexec.Value(p, unix.NsecToTimespec(int64(wait))), 0)
		planRemoval(p, dir, 2*wait)
	}, nil)
}

// RemoveAbandoned removes what is left of a group whose lockrun and janitor both died.
func RemoveAbandoned(dirs []string) (err error) {
	dirs = slices.DeleteFunc(slices.Clone(dirs), func(dir string) bool {
		return !strings.HasPrefix(dir, mountPoint+"/") || !strings.HasPrefix(filepath.Base(dir), namePrefix) || !exists(dir)
	})
	for _, dir := range dirs { // a cgroup has at most one of these files
		_, _ = write(dir, "freezer.state", "THAWED"), write(dir, "cgroup.freeze", 0)
	}
	for _, dir := range dirs {
		err = errors.Join(err, cgroups.RemovePath(dir))
	}
	return err
}

func (c *cleanup) run() error {
	var errs []error
	for i, step := range c.steps {
		if step.value != "" {
			errs = append(errs, write(filepath.Dir(step.path), filepath.Base(step.path), step.value))
			continue
		}
		if i == len(c.steps)-1 && i > 0 && c.steps[i-1].value != "" {
			c.janitor.Dismiss() // it keeps the leaf from moveToLeaf busy
		}
		errs = append(errs, cgroups.RemovePath(step.path))
	}
	c.janitor.Dismiss()
	c.steps = nil
	return errors.Join(errs...)
}
