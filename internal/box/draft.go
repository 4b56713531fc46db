package box

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/image"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const maxProfile = 16 << 20

// blueprint is all that a new box needs, apart from its files.
type blueprint struct {
	record boxdir.Record
	policy policy.Policy
	// profile is the content of any --seccomp file, and environ has the secrets.
	profile []byte
	environ []string
	// image, if set, keeps the image from being removed.
	image *image.Image
}

func (b *blueprint) readProfile(path string) (err error) {
	if b.policy.Seccomp == "" {
		return nil
	} else if b.profile, err = textfile.Read(path, maxProfile); err != nil {
		return fmt.Errorf("--seccomp %w", err)
	}
	return nil
}

func (b *blueprint) close() {
	if b.image != nil {
		b.image.Close()
	}
}

// draft is a box that is being made. It is locked, and its directory gets its name only once it is complete.
type draft struct {
	*Box
	lock *os.File
}

// newDrafts makes an empty directory for each name. Even after an error, the caller must finish those that it gets.
func newDrafts(names []string) (drafts []*draft, err error) {
	boxes, err := datadir.Make("boxes")
	if err != nil {
		return nil, err
	}
	err = withBoxesLocked(func() (err error) { // gc would take an unlocked directory for abandoned
		for _, name := range names {
			d := &draft{Box: boxAt(name, unfinishedPath(boxes))}
			if err := os.Mkdir(d.dir.Path, 0o700); err != nil {
				return err
			}
			if d.lock, err = fstree.LockDir(d.dir.Path, unix.LOCK_EX); err != nil {
				_ = os.Remove(d.dir.Path)
				return err
			}
			drafts = append(drafts, d)
		}
		return nil
	})
	if err != nil {
		err = fmt.Errorf("make the box's directory: %w", textfile.Plain(err))
	}
	return drafts, err
}

// launch completes a draft that has its files, and starts it.
func (d *draft) launch(origin blueprint, events event.Sink) error {
	if err := d.writeSettings(origin); err != nil {
		return err
	}
	if err := withBoxesLocked(d.takeName); err != nil {
		return err
	}
	return d.startWith(origin.environ, events)
}

func (d *draft) writeSettings(origin blueprint) error {
	r, p := origin.record, origin.policy
	if p.Seccomp != "" {
		if err := boxdir.WriteFile(d.dir.Entry(boxdir.SeccompFile), origin.profile, fstree.SyncContent); err != nil {
			return err
		}
	}
	r.Created, r.Expires = time.Now().UTC(), boxdir.ExpiryAfter(p.TTL)
	if err := d.dir.WritePolicy(p); err != nil {
		return err
	}
	return d.dir.WriteRecord(r)
}

func (d *draft) takeName() error {
	if err := checkFree(d.Name); err != nil {
		return err
	}
	named := boxesDir() + "/" + d.Name
	if err := os.Rename(d.dir.Path, named); err != nil {
		return err
	}
	d.dir.Path = named
	return nil
}

// finish unlocks the box. After a failure it first removes it.
func (d *draft) finish(hasFailed bool) (err error) {
	if hasFailed {
		err = d.remove()
	}
	d.lock.Close()
	return errors.Join(err, d.reclaim())
}
