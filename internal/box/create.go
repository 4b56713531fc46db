package box

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/box/snapshot"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/image"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	maxBoxesVariable = "LOCKRUN_MAX_BOXES"
	defaultMaxBoxes  = 1000
	maxProfile       = 16 << 20
)

// DefaultPolicy returns the policy of a box with no options.
func DefaultPolicy() policy.Policy {
	p := policy.Default()
	p.Disk = policy.DefaultBoxDisk
	return p
}

// Create makes a box and starts it. If that fails, nothing is left.
func Create(name string, p policy.Policy, events event.Sink) (*Box, error) {
	switch {
	case p.Apply != "" && p.Apply != policy.ApplyNever:
		return nil, errors.New("--apply is for a single command; lockrun box apply writes a box's changes")
	case p.Entrypoint != "":
		return nil, errors.New("--entrypoint is for a single command; a box runs each command as it is given")
	}
	if err := makeRoomFor(name); err != nil { // fail before an image is pulled
		return nil, err
	}
	p, pinned, release, err := sandbox.ResolvePolicy(p, events)
	defer release()
	if err != nil {
		return nil, err
	}
	return build(name, boxdir.Record{PinnedInputs: pinned, PassedByName: true}, p, p.Seccomp, os.Environ(), events, makeFiles)
}

// Fork makes and starts a box with this one's policy and a copy of its files.
func (b *Box) Fork(name string, events event.Sink) (*Box, error) {
	if err := makeRoomFor(name); err != nil {
		return nil, err
	}
	r, p, err := b.dir.Read()
	if err != nil {
		return nil, err
	}
	secrets, err := b.currentSecrets()
	if err != nil {
		return nil, err
	}
	if r.Image != "" {
		opened, err := image.Open(r.Image, events)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
	}
	r.Cgroups, p.Publish = nil, nil // the first box has the host's ports
	return build(name, r, p, b.dir.Entry(boxdir.SeccompFile), secrets, events, func(files string) error {
		return b.locked(func() error {
			return b.whileFrozen(func() error { return snapshot.Copy(b.filesDir(), files) })
		})
	})
}

// build makes a box's directory and starts the box. The directory gets its name only once it is complete.
// profile is the path of any --seccomp file, environ has the secrets, and fill makes the directory of the box's files.
func build(name string, r boxdir.Record, p policy.Policy, profile string, environ []string, events event.Sink, fill func(files string) error) (*Box, error) {
	boxes, err := datadir.Make("boxes")
	if err != nil {
		return nil, err
	}
	b := boxAt(name, unfinishedPath(boxes))
	var lock *os.File
	err = withBoxesLocked(func() (err error) { // gc would take an unlocked directory for abandoned
		if err = os.Mkdir(b.dir.Path, 0o700); err == nil {
			lock, err = fstree.LockDir(b.dir.Path, unix.LOCK_EX)
		}
		return err
	})
	if err != nil {
		_ = os.Remove(b.dir.Path)
		return nil, fmt.Errorf("make the box's directory: %w", textfile.Plain(err))
	}
	defer lock.Close()
	if err = b.populate(r, p, profile, fill); err == nil {
		err = withBoxesLocked(func() error { return b.takeName(boxes + "/" + name) })
	}
	if err != nil {
		return nil, errors.Join(err, asowner.Remove(b.dir.Path))
	}
	if err := b.startWith(environ, events); err != nil {
		return nil, errors.Join(err, b.remove())
	}
	return b, nil
}

func (b *Box) populate(r boxdir.Record, p policy.Policy, profile string, fill func(files string) error) error {
	if p.Seccomp != "" {
		text, err := textfile.Read(profile, maxProfile)
		if err != nil {
			return fmt.Errorf("--seccomp %w", err)
		}
		if err := boxdir.WriteFile(b.dir.Entry(boxdir.SeccompFile), text, fstree.SyncContent); err != nil {
			return err
		}
	}
	if err := fill(b.filesDir()); err != nil {
		return err
	}
	r.Version, r.Created, r.Expires = boxdir.FormatVersion, time.Now().UTC(), time.Time{}
	if p.TTL > 0 {
		r.Expires = r.Created.Add(p.TTL)
	}
	if err := b.dir.WritePolicy(p); err != nil {
		return err
	}
	return b.dir.WriteRecord(r)
}

func (b *Box) takeName(dir string) error {
	if err := checkFree(b.Name); err != nil {
		return err
	}
	if err := os.Rename(b.dir.Path, dir); err != nil {
		return err
	}
	b.dir.Path = dir
	return nil
}

// makeRoomFor checks that a box of this name can be made. If not, it removes the expired boxes and checks again.
func makeRoomFor(name string) error {
	if err := checkName("box", name); err != nil {
		return err
	}
	if checkFree(name) == nil {
		return nil
	}
	boxes, _ := all()
	for _, b := range boxes {
		_, _ = b.removeIfExpired() // checkFree reports a box that is still in the way
	}
	return checkFree(name)
}

// checkFree checks that the name is free, and that the caller may have another box.
func checkFree(name string) error {
	limit := defaultMaxBoxes
	if text := os.Getenv(maxBoxesVariable); text != "" {
		var err error
		if limit, err = strconv.Atoi(text); err != nil || limit < 0 {
			return fmt.Errorf("%s is %q; want a whole number", maxBoxesVariable, text)
		}
	}
	boxes, err := all()
	if err != nil {
		return err
	}
	for _, b := range boxes {
		if b.Name == name {
			return protocol.Errorf(protocol.BoxExists, "a box named %s exists already; remove it with lockrun box rm %[1]s", name)
		}
	}
	if len(boxes) >= limit {
		return protocol.Errorf(protocol.TooManyBoxes, "too many boxes: there are %d, and the cap is %d; remove one, or raise %s", len(boxes), limit, maxBoxesVariable)
	}
	return nil
}
