package box

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/snapshot"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/image"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	capVariable = "LOCKRUN_MAX_BOXES"
	defaultCap  = 1000
	maxProfile  = 16 << 20
)

// DefaultPolicy returns that of a box with no options.
func DefaultPolicy() policy.Policy {
	p := policy.Default()
	p.Disk = policy.DefaultBoxDisk
	return p
}

// Create makes a box and starts it. If that fails, nothing is left.
func Create(name string, p policy.Policy, say event.Sink) (*Box, error) {
	switch {
	case p.Apply != "" && p.Apply != policy.ApplyNever:
		return nil, errors.New("--apply is for a single command; lockrun box apply writes a box's changes")
	case p.Entrypoint != "":
		return nil, errors.New("--entrypoint is for a single command; a box runs each command as it is given")
	}
	if err := checkRoomFor(name); err != nil { // before a pull
		return nil, err
	}
	p, origin, release, err := sandbox.ResolvePolicy(p, say)
	defer release()
	if err != nil {
		return nil, err
	}
	return establish(name, record{PinnedInputs: origin, PassedByName: true}, p, p.Seccomp, say, makeFiles)
}

// Fork makes and starts a box with this one's policy and a copy of its files.
func (b *Box) Fork(name string, say event.Sink) (*Box, error) {
	if err := checkRoomFor(name); err != nil {
		return nil, err
	}
	r, p, err := b.read()
	if err != nil {
		return nil, err
	}
	if r.Image != "" {
		held, err := image.Open(r.Image, say)
		if err != nil {
			return nil, err
		}
		defer held.Close()
	}
	r.Cgroups, p.Publish = nil, nil // the host's ports are taken
	return establish(name, r, p, b.path(seccompFile), say, func(files string) error {
		return b.locked(func() error {
			return b.whileStill(func() error { return snapshot.Copy(b.path(sandbox.FilesDir), files) })
		})
	})
}

// establish builds a box's directory under another name, so that no half-made box is ever seen.
func establish(name string, r record, p policy.Policy, profile string, say event.Sink, fill func(files string) error) (*Box, error) {
	boxes, err := datadir.Make("boxes")
	if err != nil {
		return nil, err
	}
	b := &Box{Name: name, dir: temporaryIn(boxes)}
	var lock *os.File
	err = withBoxesLocked(func() (err error) { // gc would take an unlocked one for abandoned
		if err = os.Mkdir(b.dir, 0o700); err == nil {
			lock, err = lockDir(b.dir, unix.LOCK_EX)
		}
		return err
	})
	if err != nil {
		_ = os.Remove(b.dir)
		return nil, fmt.Errorf("make the box's directory: %w", textfile.Plain(err))
	}
	defer lock.Close()
	if err = b.furnish(r, p, profile, fill); err == nil {
		err = withBoxesLocked(func() error { return b.takeName(boxes + "/" + name) })
	}
	if err != nil {
		return nil, errors.Join(err, snapshot.Remove(b.dir))
	}
	if err := b.start(say); err != nil {
		return nil, errors.Join(err, b.remove())
	}
	return b, nil
}

func (b *Box) furnish(r record, p policy.Policy, profile string, fill func(files string) error) error {
	if p.Seccomp != "" {
		text, err := textfile.Read(profile, maxProfile)
		if err != nil {
			return fmt.Errorf("--seccomp %w", err)
		}
		if err := writeFile(b.path(seccompFile), text, true); err != nil {
			return err
		}
	}
	if err := fill(b.path(sandbox.FilesDir)); err != nil {
		return err
	}
	r.Version, r.Created, r.Expires = FormatVersion, time.Now().UTC(), time.Time{}
	if p.TTL > 0 {
		r.Expires = r.Created.Add(p.TTL)
	}
	if err := b.writePolicy(p); err != nil {
		return err
	}
	return b.writeRecord(r)
}

func withBoxesLocked(work func() error) error {
	lock, err := lockDir(boxesDir(), unix.LOCK_EX)
	if err != nil {
		return textfile.Plain(err)
	}
	defer lock.Close()
	return work()
}

func (b *Box) takeName(dir string) error {
	if err := checkFree(b.Name); err != nil {
		return err
	}
	if err := os.Rename(b.dir, dir); err != nil {
		return err
	}
	b.dir = dir
	return nil
}

// checkRoomFor is [checkFree], once the boxes in the way that have outlived their --ttl are gone.
func checkRoomFor(name string) error {
	if err := checkName("box", name); err != nil {
		return err
	}
	if checkFree(name) == nil {
		return nil
	}
	boxes, _ := all()
	for _, b := range boxes {
		_, _ = b.removeIfExpired() // what stays is reported next
	}
	return checkFree(name)
}

func checkFree(name string) error {
	limit := defaultCap
	if text := os.Getenv(capVariable); text != "" {
		var err error
		if limit, err = strconv.Atoi(text); err != nil || limit < 0 {
			return fmt.Errorf("%s is %q; want a whole number", capVariable, text)
		}
	}
	boxes, err := all()
	if err != nil {
		return err
	}
	for _, b := range boxes {
		if b.Name == name {
			return errorf(BoxExists, "a box named %s exists already; remove it with lockrun box rm %[1]s", name)
		}
	}
	if len(boxes) >= limit {
		return errorf(TooManyBoxes, "too many boxes: there are %d, and the cap is %d; remove one, or raise %s", len(boxes), limit, capVariable)
	}
	return nil
}
