// Package files reads and writes a box's files from outside, as a user of the box would from inside.
//
// An executor in the box makes every system call that takes a path, so a link made there cannot lead
// to the host, and the box's whole policy applies. It has no seccomp filter, so this package holds
// what the filter would: it makes no device and no setuid or setgid file, and it changes the mode,
// owner and times only of what it has just made. The exception is a read-only directory, which it
// unlocks for the time of a copy once Landlock has allowed writing there.
//
// The box's processes run meanwhile and may be hostile. No call follows a magic link of /proc or
// waits on a FIFO, and within a tree none follows a link at all.
package files

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/longpath"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// FS is a view of files through an executor. It does one thing at a time.
type FS struct {
	batch
	room int64
	// MeasureRoom, if set, gives the exact room. It is slow, so it is asked only once, when room runs out.
	// It is told how much the unfinished file holds.
	MeasureRoom func(unnamed int64) int64
	// poured is the size of the file being written, queued writes included.
	poured int64
	// isHost marks the host's side of a copy.
	isHost bool
	// The executor's descriptors: the top of the tree in hand, a directory in it, another for a hard
	// link's target, and the file being written. Each is always open, and file keeps the number fileNumber.
	root, dir, other, file nsexec.Slot
	fileNumber             int
	// named is 1 if that file has the name temporary, for want of O_TMPFILE.
	named     nsexec.Slot
	temporary string
	buffer    []byte
}

// New takes an idle executor that has the box's root, working directory and Landlock rules, and a
// user's ids, but no seccomp filter. room is how many more bytes the box's private space can take.
func New(executor *nsexec.Executor, room int64) *FS {
	f := &FS{batch: newBatch(executor), room: room, temporary: fstree.TemporaryName()}
	f.plan.Call(unix.SYS_UMASK, 0)
	// A file past the box's limit on size is then an error, and not the executor's end.
	f.plan.Call(unix.SYS_RT_SIGPROCMASK, unix.SIG_BLOCK, nsexec.Value(f.plan, uint64(1)<<(unix.SIGXFSZ-1)), 0, 8)
	for _, slot := range []*nsexec.Slot{&f.root, &f.dir, &f.other, &f.file} {
		*slot = f.plan.Open("/", unix.O_PATH).Keep()
	}
	f.plan.FetchValue(f.file, &f.fileNumber)
	f.named = f.plan.Keep(f.plan.NewSlot())
	return f
}

// openInTree replaces the descriptor in a slot with that of a directory beneath f.root, at any depth.
func (f *FS) openInTree(into nsexec.Slot, name string, flags int) {
	at, pieces := f.root, slices.Collect(longpath.Pieces(name))
	for _, piece := range pieces[:len(pieces)-1] {
		f.openDir(into, at, piece, unix.O_PATH, unix.RESOLVE_NO_SYMLINKS)
		at = into
	}
	f.openDir(into, at, pieces[len(pieces)-1], flags, unix.RESOLVE_NO_SYMLINKS)
	f.bytes += len(name)
}

// stepInTree is openInTree for f.dir, which is the directory from. Going down a deep tree, it looks up only the last name.
func (f *FS) stepInTree(from, name string, flags int) {
	if parent, last := path.Split(name); parent != from+"/" {
		f.openInTree(f.dir, name, flags)
	} else {
		f.openDir(f.dir, f.dir, last, flags, unix.RESOLVE_NO_SYMLINKS)
	}
}

// refusal is an errno in plainer words.
type refusal struct {
	words string
	errno syscall.Errno
}

func (r refusal) Error() string { return r.words }
func (r refusal) Unwrap() error { return r.errno }

var (
	errNoRoom     = refusal{"no space left in the box (--disk sets its size)", unix.ENOSPC}
	errNotRegular = errors.New("not a regular file")
)

// spend takes bytes out of the room.
func (f *FS) spend(bytes int64) error {
	if bytes > f.room {
		f.findMoreRoom()
	}
	if bytes > f.room {
		return errNoRoom
	}
	f.room -= bytes
	return nil
}

// findMoreRoom replaces the estimated room with the exact one, less the queued writes, and returns the gain.
func (f *FS) findMoreRoom() (gained int64) {
	if f.MeasureRoom != nil {
		queued := int64(f.bytes)
		gained, f.MeasureRoom = max(f.MeasureRoom(max(f.poured-queued, 0))-queued-f.room, 0), nil
		f.room += gained
	}
	return gained
}

// errorAt adds to an error the name of the file that it concerns. It returns nil for nil.
func errorAt(name string, err error) error {
	const shown = 200
	if err == nil {
		return nil
	} else if len(name) > 2*shown {
		name = name[:shown] + "..." + name[len(name)-shown:]
	}
	return fmt.Errorf("%s: %w", cmp.Or(display.Printable(name), `""`), err)
}

// explain puts what was being done in front of an error.
func explain(err *error, doing string) {
	switch {
	case errors.Is(*err, nsexec.ErrGone):
		*err = fmt.Errorf("%s was cut short: the box stopped, or ran out of memory: %w", doing, *err)
	case *err != nil:
		*err = fmt.Errorf("%s %w", doing, *err)
	}
}
