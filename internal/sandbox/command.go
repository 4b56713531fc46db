package sandbox

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/procfd"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// Command is one command for a [Instance] sandbox. What it leaves empty is the box's.
type Command struct {
	Args, Env     []string
	Workdir, User string
	// Timeout and CPUTime are no limit if zero.
	Timeout, CPUTime time.Duration
	// Files become its descriptors, where -1 is the null device. With Terminal, the first three are a pty instead.
	Files    []int
	Terminal bool
	// Named maps the number of each further descriptor that it is to have to a pipe.
	Named map[int]int
	// Resident: it serves others, as a shell does.
	Resident bool
	// Say, if set, is given each line for the user.
	Say event.Sink
}

// Running is a command that has started.
type Running struct {
	*Execution
	// Master is its pty's, if it has one, and is the caller's to close.
	Master int
	// Status is set by [Running.Wait].
	Status     unix.WaitStatus
	supervisor *engine.Supervisor
}

// Start runs a command. If that fails, it returns the result instead.
func (l *Instance) Start(c Command) (*Running, *Result) {
	r := &Running{Execution: l.newExecution(c), Master: -1}
	if err := r.start(c); err != nil {
		if r.supervisor != nil {
			r.supervisor.Kill()
			r.supervisor.Wait()
		}
		if r.Master >= 0 {
			unix.Close(r.Master)
		}
		return nil, new(r.fail(err))
	}
	return r, nil
}

func (r *Running) start(c Command) error {
	l, s := r.lasting, r.lasting.s
	process, err := l.processFor(c)
	if err != nil {
		return err
	}
	r.deletesOnly = l.watcher.settleDisk()
	rulesets := s.limitWrites(process, r.deletesOnly)
	if c.Terminal && s.isolation.name() == policy.IsolationLandlock {
		master, peer, err := stdio.OpenPty()
		if err != nil {
			return err
		}
		defer unix.Close(peer)
		r.Master, c.Files = master, []int{peer, peer, peer}
	}
	if r.supervisor, err = l.zygote.Supervise(c.Files); err != nil {
		return err
	}
	if err := r.begin(r.supervisor.Kill, r.supervisor.Pid); err != nil {
		return err
	}
	if c.Terminal {
		r.supervisor.OpenTerminal(engine.Terminal{
			Replaces: []int{0, 1, 2}, Owner: process.User.UID, Size: &specs.Box{Height: 24, Width: 80},
			Opened: func(master int) error {
				r.Master = master
				return nil
			},
		})
	}
	command, err := r.supervisor.Fork()
	if err != nil {
		return err
	}
	defer command.Release()
	program, err := command.Confine(process, rulesets)
	if err != nil {
		return err
	}
	command.Pass(c.Named)
	profile, _ := s.filter() // the sandbox started, so there is one
	profile = s.filterForUser(profile, process.User.UID, process.User.GID)
	filter, listen := r.commandFilter(profile)
	if listen == nil { // a process can have only one listener
		filter, listen = l.watcher.watchAllocations(profile)
	}
	return command.Exec(program, filter, listen)
}

// IsAlive reports whether the command's process is there.
func (r *Running) IsAlive() bool { return r.supervisor.CommandPid() != 0 }

// Signal sends a signal to the command's process group.
func (r *Running) Signal(signal unix.Signal) { r.supervisor.Signal(signal) }

// Wait returns once the command has ended. What it started runs on, unless it was killed.
func (r *Running) Wait() Result {
	status, usage := r.supervisor.Wait()
	r.Status = status
	r.run.result.CPUMillis = millis(time.Duration(usage.Utime.Nano() + usage.Stime.Nano()))
	r.run.result.PeakMemoryBytes = usage.Maxrss << 10
	r.lasting.watcher.disk.addWrites(usage.Oublock * 512)
	return r.Finish(status)
}

// Loan is an executor for work on a path in the sandbox.
type Loan struct {
	Socket int
	// Path is the executor's name for it, and at least Room more bytes can be written there.
	Path string
	Room int64
	// Revive continues the executor, should a command have stopped it.
	Revive func()
	// Begin is called as the caller gets the executor, and end once it has hung up.
	Begin func() (end func())
}

// LendExecutor returns one that acts as a user of the sandbox.
func (l *Instance) LendExecutor(user, path string) (loan Loan, err error) {
	l.catchUpWithHost(l.s.say)
	process, err := l.processFor(Command{User: user})
	if err != nil {
		return loan, err
	}
	room := max(l.watcher.disk.roomFor(1), 0)
	l.watcher.holdDisk() // the executor is not killed for what came before
	absolute := path
	if path != "" && !filepath.IsAbs(path) {
		absolute = process.Cwd + "/" + path
	}
	loan.Socket, loan.Revive, err = l.zygote.Lend(process)
	// A command has removed the working directory, or this user cannot enter it.
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EACCES) {
		process.Cwd, path = "/", absolute
		loan.Socket, loan.Revive, err = l.zygote.Lend(process)
	}
	loan.Path, loan.Room = l.Locate(path), math.MaxInt64
	if !l.s.isSharedWritable(filepath.Clean(absolute)) {
		loan.Room = room
	}
	loan.Begin = func() func() {
		l.watcher.disk.countLoan(1)
		return func() { l.watcher.disk.countLoan(-1) }
	}
	l.watcher.wake()
	return loan, err
}

// MeasureRoom returns exactly how many more bytes the box's private space can take. findsUnnamed says
// whether that counts a lent executor's unfinished file: only a privileged keeper may inspect an executor.
func (l *Instance) MeasureRoom() (room int64, findsUnnamed bool) {
	_, err := os.Readlink("/proc/" + strconv.Itoa(l.zygote.Pid()) + "/cwd")
	return max(l.watcher.disk.roomFor(math.MaxInt64), 0), err == nil
}

func (l *Instance) processFor(c Command) (*specs.Process, error) {
	s, process := l.s, *l.process
	process.Args, process.User.Umask = c.Args, nil
	if c.User != "" {
		if err := l.switchUser(&process, c.User); err != nil {
			return nil, fmt.Errorf("--user %s: %w", c.User, err)
		}
	}
	process.Env = slices.Concat(process.Env, c.Env)
	if filepath.IsAbs(c.Workdir) {
		process.Cwd = l.Locate(c.Workdir)
	} else {
		process.Cwd = filepath.Join(process.Cwd, c.Workdir)
	}
	if s.installsPackages() && process.User.UID == 0 {
		caps := []string{"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_SETGID", "CAP_SETUID", "CAP_NET_BIND_SERVICE"}
		if len(s.policy.Write) == 0 {
			caps = append(caps, "CAP_SETFCAP")
		}
		process.Capabilities = &specs.LinuxCapabilities{Bounding: caps, Effective: caps, Permitted: caps}
	}
	return &process, nil
}

// installsPackages: the sandbox's root may give files away and become other users, as a package manager does.
func (s *sandbox) installsPackages() bool { return s.pinned != nil && s.root != nil }

func (l *Instance) switchUser(process *specs.Process, text string) error {
	s, accounts := l.s, l.s.root.accounts()
	if s.root != nil {
		accounts = l.readInside // a command may have added the user
	}
	user, err := accounts.find(text)
	switch {
	case err != nil:
		return err
	case user.uid == s.user.uid && user.gid == s.user.gid:
		return nil
	case s.isolation.name() == policy.IsolationLandlock:
		return needsNamespaces("another user")
	case !s.user.uids.several():
		return errors.New("this box has one user; more need a range for the caller in /etc/subuid and /etc/subgid, and newuidmap (package uidmap)")
	case !s.user.uids.has(user.uid) || !s.user.gids.has(user.gid):
		return errors.New("that is past the ids that this box has")
	}
	process.User = specs.User{UID: user.uid, GID: user.gid}
	if s.root != nil && !strings.Contains(text, ":") {
		process.User.AdditionalGids = s.user.knownGroups(accounts.memberships(user.name))
	}
	if s.root == nil || user.home == "" {
		user.home = "/tmp"
	}
	if user.uid != s.user.uid {
		process.Env = slices.Concat(process.Env, []string{"HOME=" + user.home})
	}
	return nil
}

// readInside returns a regular file of the sandbox's root filesystem, or nothing.
func (l *Instance) readInside(path string) []byte {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS | unix.RESOLVE_NO_XDEV}
	fd, err := unix.Openat2(l.rootDir, path, &how)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	file, err := os.OpenFile(procfd.Path(fd), os.O_RDONLY|unix.O_NONBLOCK, 0) // a lease must not hold it up
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, maxPasswd))
	return content
}
