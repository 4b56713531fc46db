package sandbox

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// Loan is an executor inside a box, which is lent to a caller to read or write files there.
type Loan struct {
	Socket int
	// Path is the executor's name for the path that was asked for. At least Room more bytes can be written there.
	Path string
	Room int64
	// Revive continues the executor, in case a command has stopped it.
	Revive func()
	// Begin is called as the caller gets the executor, and end once it has hung up.
	Begin func() (end func())
}

// LendExecutor returns an executor that acts as a user of the sandbox.
func (i *Instance) LendExecutor(user, path string) (loan Loan, err error) {
	s := i.sandbox
	s.catchUpWithHost(s.Events)
	spec, err := i.specFor(Command{User: user})
	if err != nil {
		return loan, err
	}
	room := max(s.watcher.RoomOnDisk(1), 0)
	absolute := path
	if path != "" && !filepath.IsAbs(path) {
		absolute = spec.Cwd + "/" + path
	}
	loan.Socket, loan.Revive, err = i.zygote.Lend(spec)
	// A command has removed the working directory, or this user cannot enter it.
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES) {
		spec.Cwd, path = "/", absolute
		loan.Socket, loan.Revive, err = i.zygote.Lend(spec)
	}
	loan.Path, loan.Room = s.isolation.Locate(path), room
	loan.Begin = func() (end func()) {
		endWrite, endOperation := s.watcher.BeginUnnamedWrite(), s.beginFileOperation()
		return func() {
			endWrite()
			endOperation()
		}
	}
	if s.IsSharedWritable(filepath.Clean(absolute)) {
		loan.Room = math.MaxInt64
	}
	s.watcher.Wake()
	return loan, err
}

// MeasureRoom returns exactly how many more bytes the box's private space can take. countsUnnamed says whether
// that allows for a lent executor's unfinished file, which only a privileged keeper may inspect.
func (i *Instance) MeasureRoom() (room int64, countsUnnamed bool) {
	_, err := os.Readlink("/proc/" + strconv.Itoa(i.zygote.Pid()) + "/cwd")
	return max(i.sandbox.watcher.ExactRoomOnDisk(), 0), err == nil
}
