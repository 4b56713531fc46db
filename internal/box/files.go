package box

import (
	"errors"
	"io/fs"

	"github.com/lockrun/lockrun/internal/boxfs"
	"github.com/lockrun/lockrun/internal/nsexec"
)

// WithFiles does work on a path in the box, as a user of the box, or with "" as its own. work is given
// the name that the path has there. A stopped box is started for the while.
func (b *Box) WithFiles(user, path string, work func(files *boxfs.FS, path string) error) error {
	lend := func() error {
		keeper, reply, err := b.converse("files", fields{}.with("user", user).with("path", path), nil)
		if err != nil {
			return err
		}
		defer keeper.close()
		if len(reply.files) != 1 {
			return errMalformed
		}
		executor, err := nsexec.Attach(reply.files[0])
		if err != nil {
			return err
		}
		defer executor.Close()
		err = work(boxfs.New(executor, reply.number("room")), reply.get("path"))
		if errors.Is(err, fs.ErrNotExist) {
			return &Error{Code: NoSuchFile, Text: err.Error()}
		}
		return err
	}
	if err := lend(); CodeOf(err) != IsStopped {
		return err
	}
	return b.locked(func() error {
		if b.state() != Stopped {
			return lend()
		}
		if err := b.start(func(string) {}); err != nil {
			return err
		}
		return errors.Join(lend(), b.stop())
	})
}
