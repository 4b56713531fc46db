package sandbox

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox/dirmove"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// Loan is an executor inside a box, which is lent to a caller to read or write files there.
type Loan struct {
	Socket int
	// Paths are the executor's names for those that were asked for. At least Room more bytes can be written at the last.
	Paths []string
	Room  int64
	// Begin is called as the caller gets the executor, and end once it has hung up.
	Begin func() (end func())
	// RenewIn is the executor's working directory, if it may go on to read other paths. Renew then returns its names for them.
	RenewIn string
	Renew   func(paths []string) []string

	sandbox *sandbox
	pid     func() int
}

// Revive continues the executor, in case a command has stopped it.
func (l Loan) Revive() {
	if pid := l.pid(); pid != 0 {
		_ = unix.Kill(pid, unix.SIGCONT) // it may have just ended
	}
}

// PrepareRename lets the executor rename a directory of an overlay's lower layer, wherever a command could.
// It must have returned before the sandbox is stopped.
func (l Loan) PrepareRename(rename dirmove.Rename) {
	s := l.sandbox
	if mover := s.isolation.Mover(); mover != nil && !s.watcher.IsOverDisk() {
		mover.Prepare(rename, l.pid(), uint64(s.Limits.Policy().Disk))
	}
}

// LendExecutor returns an executor that acts as a user of the sandbox. allOwners asks for the capabilities
// to read and give away any of the box's files.
func (i *Instance) LendExecutor(user string, allOwners bool, paths []string) (loan Loan, err error) {
	s := i.sandbox
	loan.sandbox = s
	s.catchUpWithHost(s.Events)
	spec, err := i.specFor(Command{User: user})
	if err != nil {
		return loan, err
	}
	if allOwners && (user == "" || spec.User.UID == 0) && s.hasIDsOfItsOwn() {
		caps := []string{"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER"}
		spec.Capabilities = &specs.LinuxCapabilities{Bounding: caps, Effective: caps, Permitted: caps}
	}
	room, workdir := max(s.watcher.RoomOnDisk(1), 0), spec.Cwd
	loan.Socket, loan.pid, err = i.zygote.Lend(spec)
	// A command has removed the working directory, or this user cannot enter it.
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES) {
		spec.Cwd = "/"
		loan.Socket, loan.pid, err = i.zygote.Lend(spec)
	}
	for _, path := range paths {
		path = expandHome(path, spec)
		absolute := path
		if path != "" && !filepath.IsAbs(path) {
			absolute = workdir + "/" + path
		}
		if spec.Cwd != workdir {
			path = absolute
		}
		loan.Paths, loan.Room = append(loan.Paths, s.isolation.Locate(path)), room
		if s.IsSharedWritable(filepath.Clean(absolute)) {
			loan.Room = math.MaxInt64
		}
	}
	loan.Begin = func() (end func()) {
		endWrite, endOperation := s.watcher.BeginUnnamedWrite(), s.beginFileOperation()
		return func() {
			endWrite()
			endOperation()
		}
	}
	if spec.Cwd == workdir && s.canRenewLoans() {
		loan.RenewIn = workdir
		loan.Renew = func(paths []string) (located []string) {
			s.catchUpWithHost(s.Events)
			for _, path := range paths {
				located = append(located, s.isolation.Locate(expandHome(path, spec)))
			}
			return located
		}
	}
	s.watcher.Wake()
	return loan, err
}

// canRenewLoans is false if the sandbox guards a project or covers a path. Those are brought up to date
// as each operation begins, and rely on knowing when the sandbox has no process.
func (s *sandbox) canRenewLoans() bool {
	return s.project.users == nil && len(s.View.CoveredPaths(view.Hidden))+len(s.View.CoveredPaths(view.Read)) == 0
}

func expandHome(path string, process *specs.Process) string {
	if StartsAtHome(path) {
		return homeOf(process) + path[1:]
	}
	return path
}

// hasIDsOfItsOwn reports whether the sandbox has several users, and capabilities over them give nothing over the host's.
func (s *sandbox) hasIDsOfItsOwn() bool { return s.User.UIDs.HasSeveral() && !s.User.CanBeHostRoot() }

// StartsAtHome reports whether a path's first name is ~, which stands for the user's HOME.
func StartsAtHome(path string) bool { return path == "~" || strings.HasPrefix(path, "~/") }

func homeOf(process *specs.Process) string {
	for _, variable := range slices.Backward(process.Env) {
		if home, found := strings.CutPrefix(variable, "HOME="); found && filepath.IsAbs(home) {
			return home
		}
	}
	return "/"
}

// MeasureRoom returns exactly how many more bytes the box's private space can take. countsUnnamed says whether
// that allows for a lent executor's unfinished file, which only a privileged keeper may inspect.
func (i *Instance) MeasureRoom() (room int64, countsUnnamed bool) {
	_, err := os.Readlink("/proc/" + strconv.Itoa(i.zygote.Pid()) + "/cwd")
	return max(i.sandbox.watcher.ExactRoomOnDisk(), 0), err == nil
}
