package box

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
)

const (
	maxBoxesVariable = "LOCKRUN_MAX_BOXES"
	defaultMaxBoxes  = 1000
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
	origin := blueprint{record: boxdir.Record{Version: boxdir.FormatVersion, PinnedInputs: pinned, PassedByName: true}, policy: p, environ: os.Environ()}
	if err := origin.readProfile(p.Seccomp); err != nil {
		return nil, err
	}
	drafts, err := newDrafts([]string{name})
	if err != nil {
		return nil, err
	}
	d := drafts[0]
	if err = makeFiles(d.filesDir()); err == nil {
		err = d.launch(origin, events)
	}
	if err := errors.Join(err, d.finish(err != nil)); err != nil {
		return nil, err
	}
	return d.Box, nil
}

// makeRoomFor checks that boxes of these names can be made. If not, it removes the expired boxes and checks again.
func makeRoomFor(names ...string) error {
	for _, name := range names {
		if err := checkName("box", name); err != nil {
			return err
		}
	}
	if checkFree(names...) == nil {
		return nil
	}
	boxes, _ := all()
	for _, b := range boxes {
		_, _ = b.removeIfExpired() // checkFree reports a box that is still in the way
	}
	return checkFree(names...)
}

// checkFree checks that the names are free, and that the caller may have that many more boxes.
func checkFree(names ...string) error {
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
		if slices.Contains(names, b.Name) {
			return protocol.Errorf(protocol.BoxExists, "a box named %s exists already; remove it with lockrun box rm %[1]s", b.Name)
		}
	}
	if len(boxes)+len(names) > limit {
		return protocol.Errorf(protocol.TooManyBoxes, "too many boxes: there are %d, and the cap is %d; remove one, or raise %s", len(boxes), limit, maxBoxesVariable)
	}
	return nil
}
