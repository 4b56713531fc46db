// Package files reads and writes a box's files from outside, as a user of the box would from inside.
//
// An executor in the box makes every system call that takes a path, so a link made there cannot lead
// to the host, and the box's whole policy applies. That is why this package has its own walk, in place of
// [fstree.Dir]. The executor has no seccomp filter, so this package enforces the filter's rules itself: it makes
// no device and no setuid or setgid file, and it changes the mode, owner and times only of what it has just made.
// The exception is a read-only directory, which it makes writable during a copy if Landlock allows writing there.
//
// The box's processes keep running and may be hostile. No call follows a magic link of /proc or
// waits on a FIFO, and within a tree no call follows a link at all.
package files

import (
	"cmp"
	"errors"
	"fmt"
	"os"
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
	executor *nsexec.Executor
	// room estimates how many more bytes the box can store.
	room int64
	// MeasureRoom, if set, gives the exact room. It is slow, so it is asked only once, when room runs out.
	// It is told the size of the file being written, if that has no name yet and so cannot be found.
	MeasureRoom func(unnamed int64) int64
	// PrepareRename, if set, lets the kernel rename a directory that is in an overlay's lower layer.
	// It is given the directories and the names of the source and the target.
	PrepareRename func(dirs [2]*os.File, names [2]string) error
	// appended is the size of the file being written, queued writes included.
	appended int64
	// isHost marks the host's side of a copy.
	isHost bool
	// isMoveSource makes an error of what a copy would leave out, and of what could not be removed afterwards.
	isMoveSource bool
	owners       ownership
	// The executor's descriptors: the top of the current tree, a directory in it, another for a hard
	// link's target, and the file being written. Each is always open, and file keeps the number fileNumber.
	root, dir, other, file nsexec.Slot
	fileNumber             int
	// hasName is 1 if the filesystem lacks O_TMPFILE, so that the file being written is called temporary.
	hasName   nsexec.Slot
	temporary string
	buffer    []byte
}

// New takes an idle executor that has the box's root, working directory and Landlock rules, and a
// user's ids, but no seccomp filter. room is how many more bytes the box's private space can take.
func New(executor *nsexec.Executor, room int64) *FS {
	f := &FS{batch: newBatch(executor), executor: executor, room: room, temporary: fstree.TemporaryName()}
	f.plan.Call(unix.SYS_UMASK, 0)
	// Block SIGXFSZ, so that a file over the box's size limit gives an error and does not kill the executor.
	f.plan.Call(unix.SYS_RT_SIGPROCMASK, unix.SIG_BLOCK, nsexec.Value(f.plan, uint64(1)<<(unix.SIGXFSZ-1)), 0, 8)
	for _, slot := range []*nsexec.Slot{&f.root, &f.dir, &f.other, &f.file} {
		*slot = f.plan.Open("/", unix.O_PATH).Keep()
	}
	f.plan.FetchValue(f.file, &f.fileNumber)
	f.hasName = f.plan.Keep(f.plan.NewSlot())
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

// stepInTree is openInTree for f.dir, which is now at the path from. For a child of that, it looks up only the last name.
func (f *FS) stepInTree(from, name string, flags int) {
	if parent, last := path.Split(name); parent != from+"/" {
		f.openInTree(f.dir, name, flags)
	} else {
		f.openDir(f.dir, f.dir, last, flags, unix.RESOLVE_NO_SYMLINKS)
	}
}

// explainedError is an errno with a more helpful message.
type explainedError struct {
	message string
	errno   syscall.Errno
}

func (r explainedError) Error() string { return r.message }
func (r explainedError) Unwrap() error { return r.errno }

var (
	errNoRoom     = explainedError{"no space left in the box (--disk sets its size)", unix.ENOSPC}
	errHidden     = explainedError{"the path is hidden from the box", unix.EACCES}
	errOtherOwner = explainedError{"a file in a shared path can belong only to the box's own user", unix.EPERM}
	errNotRegular = errors.New("not a regular file")
)

// reserve subtracts bytes from the room, or fails if they do not fit.
func (f *FS) reserve(bytes int64) error {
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
		gained, f.MeasureRoom = max(f.MeasureRoom(max(f.appended-queued, 0))-queued-f.room, 0), nil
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

// addVerb puts the operation, such as "copy", in front of an error.
func addVerb(err *error, verb string) {
	switch {
	case errors.Is(*err, nsexec.ErrGone):
		*err = fmt.Errorf("%s was cut short: the box stopped, or ran out of memory: %w", verb, *err)
	case *err != nil:
		*err = fmt.Errorf("%s %w", verb, *err)
	}
}
