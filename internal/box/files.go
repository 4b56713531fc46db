package box

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/files"
	"github.com/lockrun/lockrun/internal/nsexec"
)

// WithFiles does work on a path in the box, as a user of the box, or with "" as its own. work is given
// the name that the path has there. A stopped box is started for the while.
func (b *Box) WithFiles(user, path string, work func(files *files.FS, path string) error) error {
	keeper, reply, err := b.borrowExecutor(fields{}.with("user", user).with("path", path))
	if err != nil {
		return err
	}
	defer keeper.close()
	if reply.has("brief") { // the last to leave returns once the box has stopped
		defer keeper.awaitHangUp(quitLimit)
		defer func() { _ = unix.Shutdown(keeper.fd, unix.SHUT_WR) }()
	}
	if len(reply.files) != 1 {
		return errMalformed
	}
	executor, err := nsexec.Attach(reply.files[0])
	if err != nil {
		return err
	}
	defer executor.Close()
	files := files.New(executor, reply.number("room"))
	files.MeasureRoom = b.measureRoomBeside
	err = work(files, reply.get("path"))
	if errors.Is(err, fs.ErrNotExist) {
		return &Error{Code: NoSuchFile, Text: err.Error()}
	}
	return err
}

// borrowExecutor keeps no lock: two file verbs may be the ends of one pipe.
func (b *Box) borrowExecutor(f fields) (keeper *conn, reply message, err error) {
	ask := func(f fields) error {
		keeper, reply, err = b.converse("files", f, nil)
		return err
	}
	if CodeOf(ask(f)) != IsStopped {
		return keeper, reply, err
	}
	err = b.locked(func() error {
		if err := ask(f); CodeOf(err) != IsStopped {
			return err
		}
		if err := b.start(nil); err != nil {
			return err
		}
		if err := ask(f.withFlag("brief", true)); err != nil {
			return errors.Join(err, b.stop())
		}
		return nil
	})
	return keeper, reply, err
}
