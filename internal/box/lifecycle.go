package box

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/snapshot"
	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/image"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// KeeperFlag, with a box's directory, is the command line on which lockrun calls [Keep].
const KeeperFlag = "--keep-box"

// The keeper's descriptors.
const (
	starterFD = 3
	lockFD    = 4
)

// quitLimit is how long a keeper has to go before it is killed.
const quitLimit = 30 * time.Second

// Start starts a stopped box, and does nothing to a running one.
func (b *Box) Start(say event.Sink) error {
	if removed, err := b.removeIfExpired(); removed || err != nil {
		return errors.Join(err, b.isGone())
	}
	return b.locked(func() error {
		if err := b.tell("stay", nil); CodeOf(err) != IsStopped {
			return err
		}
		return b.start(say)
	})
}

func (b *Box) isPaused() error {
	return errorf(IsPaused, "box %s is paused; continue it with lockrun box resume %[1]s", b.Name)
}

func (b *Box) isStopped() error {
	return errorf(IsStopped, "box %s is stopped; start it with lockrun box start %[1]s", b.Name)
}

// start replaces any keeper with a new one, and waits until its sandbox is up.
func (b *Box) start(say event.Sink) error {
	lock, err := b.dismissKeeper("start")
	if err != nil {
		return err
	}
	defer lock.Close()
	r, err := b.readRecord()
	if err != nil {
		return err
	}
	if r.Image != "" {
		held, err := image.Open(r.Image, say)
		if err != nil {
			return err
		}
		defer held.Close()
		if err := held.Hold(b.dir); err != nil {
			return err
		}
	}
	keeper, err := b.spawnKeeper(lock)
	if err != nil {
		return fmt.Errorf("start the keeper of box %s: %w", b.Name, textfile.Plain(err))
	}
	defer keeper.close()
	if _, err = keeper.await(say); errors.Is(err, errHungUp) {
		log, _ := textfile.Read(b.path(keeperLog), 1<<20)
		return fmt.Errorf("the keeper of box %s ended as it started: %.300s", b.Name, log)
	}
	return err
}

func (b *Box) spawnKeeper(lock *os.File) (*conn, error) {
	dir, err := filepath.EvalSymlinks(b.dir)
	if err != nil {
		return nil, err
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	log, err := os.OpenFile(b.path(keeperLog), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	// It must hold none of the caller's pipes, or whoever reads them would wait for it.
	if err = unix.CloseRange(3, ^uint(0), unix.CLOSE_RANGE_CLOEXEC); err == nil {
		env := os.Environ()
		if home := os.Getenv("LOCKRUN_HOME"); home != "" { // the keeper leaves the working directory
			home, _ = filepath.Abs(home)
			env = append([]string{"LOCKRUN_HOME=" + home}, env...)
		}
		_, err = syscall.ForkExec("/proc/self/exe", []string{"lockrun", KeeperFlag, dir}, &syscall.ProcAttr{
			Dir: "/", Env: append(env, "GOMAXPROCS=2"), Files: []uintptr{null.Fd(), null.Fd(), log.Fd(), uintptr(pair[1]), lock.Fd()},
			Sys: &syscall.SysProcAttr{Setsid: true},
		})
	}
	if err != nil {
		unix.Close(pair[0])
		return nil, err
	}
	return &conn{fd: pair[0]}, nil
}

// dismissKeeper returns the keeper's lock once the keeper, if there is one, and its sandbox are gone.
// verb is the one of lockrun box that the callers of running commands are told to blame.
func (b *Box) dismissKeeper(verb string) (*os.File, error) {
	lock, err := os.OpenFile(b.path(keeperLock), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("box %s: %w", b.Name, textfile.Plain(err))
	}
	for deadline := time.Now().Add(4 * quitLimit); unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			lock.Close()
			return nil, fmt.Errorf("the keeper of box %s does not end", b.Name)
		}
		if keeper, err := b.request("quit", fields{}.with("by", verb)); err == nil {
			keeper.awaitHangUp(quitLimit)
		}
	}
	if r, err := b.readRecord(); err == nil {
		_ = cgroups.RemoveAbandoned(r.Cgroups) // its janitor may be at it too, and gc tries again
	}
	return lock, nil
}

// Stop ends the box's processes, and keeps its files.
func (b *Box) Stop() error { return b.locked(b.stop) }

func (b *Box) stop() error {
	keeper, err := b.request("stop", fields{}.with("by", "stop"))
	if CodeOf(err) == IsStopped {
		return nil
	} else if err != nil {
		return err
	}
	keeper.awaitHangUp(quitLimit)
	return nil
}

// Pause freezes the box's processes and deadlines.
func (b *Box) Pause() error { return b.tell("pause", nil) }

// Resume undoes [Box.Pause].
func (b *Box) Resume() error { return b.tell("resume", nil) }

// Remove removes the box and its files. Unless forced, it refuses while a command or a job runs.
func (b *Box) Remove(force bool) error {
	return b.locked(func() error {
		if !force {
			if _, err := b.readRecord(); err != nil {
				return fmt.Errorf("%w; remove it anyway with -f", err)
			}
			if status, _ := b.status(); status.State == Running && status.Commands > 0 {
				return errorf(IsBusy, "box %s has commands running (%d); end them and remove it with -f", b.Name, status.Commands)
			}
		}
		return b.remove()
	})
}

func (b *Box) remove() error {
	lock, err := b.dismissKeeper("rm")
	if err != nil && !errors.Is(err, unix.ENOSPC) { // without room for the lock's file, no keeper has it
		return err
	}
	defer lock.Close()
	doomed := temporaryIn(filepath.Dir(b.dir))
	if err := os.Rename(b.dir, doomed); err != nil {
		return fmt.Errorf("remove box %s: %w", b.Name, errors.Unwrap(err))
	}
	return snapshot.Remove(doomed)
}

// whileStopped does a verb's work on the files of a box that is stopped meanwhile, and leaves it as it was.
func (b *Box) whileStopped(verb string, work func() error) error {
	status, err := b.status()
	if err != nil {
		return err
	}
	if status.State == Stopped {
		return work()
	}
	lock, err := b.dismissKeeper(verb)
	if err != nil {
		return err
	}
	lock.Close()
	err = work()
	if startErr := b.start(nil); startErr != nil {
		return errors.Join(err, startErr)
	}
	for port, address := range status.Ports {
		if now, _ := b.status(); now.Ports[port] == "" {
			_, _ = b.Port(fmt.Sprint(address, ":", port)) // if the address is taken now, box port gives another
		}
	}
	if status.State == Paused {
		err = errors.Join(err, b.Pause())
	}
	return err
}

// whileStill does work while nothing changes the box's files.
func (b *Box) whileStill(work func() error) error {
	if keeper, _, err := b.converse("hold", nil, nil); err == nil {
		defer keeper.close()
	} else if CodeOf(err) != IsStopped {
		return err
	}
	return work()
}
