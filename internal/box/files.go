package box

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/files"
	"github.com/lockrun/lockrun/internal/box/protocol"
)

// FileAccess says as whom a file verb works.
type FileAccess struct {
	// User is one of the box's, or "" for its default user.
	User string
	// AllOwners asks for the right to read and give away the files of all the box's users. Only root and the default user get it.
	AllOwners bool
}

// WithFiles does work on paths in the box. work is given the names that the paths have there.
// A stopped box is started for the operation, then stopped again.
func (b *Box) WithFiles(access FileAccess, paths []string, work func(files *files.FS, paths []string) error) (err error) {
	l, located := loans.take(loanKey{b.dir.Path, access}, paths)
	if l == nil {
		if l, located, err = b.borrow(access, paths); err != nil {
			return err
		}
	}
	if err = work(l.files, located); err != nil || !loans.keep(l) {
		l.close()
	}
	return withFileCode(err)
}

// withFileCode gives an error the code for its errno, if there is one.
func withFileCode(err error) error {
	var code protocol.Code
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case unix.ENOENT:
		code = protocol.NoSuchFile
	case unix.EISDIR:
		code = protocol.IsADirectory
	case unix.ENOTDIR:
		code = protocol.NotADirectory
	case unix.EACCES, unix.EPERM, unix.EROFS, unix.EBUSY: // the last is for a mount point, by which a path is shared or protected
		code = protocol.PermissionDenied
	case unix.EEXIST:
		code = protocol.FileExists
	case unix.ENOTEMPTY:
		code = protocol.DirectoryNotEmpty
	default:
		return err
	}
	return &protocol.Error{Code: code, Text: err.Error()}
}

// borrowExecutor does not keep the box locked, since two file verbs may be the ends of one pipe.
func (b *Box) borrowExecutor(f protocol.Fields) (conn *protocol.Conn, reply protocol.Message, err error) {
	borrow := func(f protocol.Fields) error {
		conn, reply, err = b.open(protocol.VerbFiles, f, nil)
		return err
	}
	if !isStopped(borrow(f)) {
		return conn, reply, err
	}
	err = b.locked(func() error {
		if err := borrow(f); !isStopped(err) {
			return err
		}
		if err := b.start(nil); err != nil {
			return err
		}
		if err := borrow(f.WithFlag(protocol.FieldTemporary, true)); err != nil {
			return errors.Join(err, b.stop())
		}
		return nil
	})
	return conn, reply, err
}

// measureRoom returns exactly how many more bytes the box's private space can take, or 0 if its keeper
// cannot tell. unnamed is the size of the file that the caller is writing, which has no name yet.
func (b *Box) measureRoom(unnamed int64) int64 {
	reply, _ := b.ask(protocol.VerbRoom, nil)
	if reply.Has(protocol.FieldCountsUnnamed) {
		unnamed = 0
	}
	return max(reply.Number(protocol.FieldRoom)-unnamed, 0)
}
