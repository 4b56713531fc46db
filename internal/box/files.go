package box

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/files"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/nsexec"
)

// WithFiles does work on a path in the box as one of the box's users, or as its default user if that is "". work is
// given the name that the path has there. A stopped box is started for the operation, then stopped again.
func (b *Box) WithFiles(user, path string, work func(files *files.FS, path string) error) error {
	conn, reply, err := b.borrowExecutor(protocol.Fields{}.With(protocol.FieldUser, user).With(protocol.FieldPath, path))
	if err != nil {
		return err
	}
	defer conn.Close()
	if reply.Has(protocol.FieldTemporary) { // the last user returns only once the box has stopped
		defer awaitHangUp(conn)
		defer conn.Shutdown(unix.SHUT_WR)
	}
	if len(reply.FDs) != 1 {
		return protocol.ErrMalformed
	}
	executor, err := nsexec.Attach(reply.FDs[0])
	if err != nil {
		return err
	}
	defer executor.Close()
	files := files.New(executor, reply.Number(protocol.FieldRoom))
	files.MeasureRoom = b.measureRoom
	err = work(files, reply.Get(protocol.FieldPath))
	if errors.Is(err, fs.ErrNotExist) {
		return &protocol.Error{Code: protocol.NoSuchFile, Text: err.Error()}
	}
	return err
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
