package box

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/keeper"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/image"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Start starts a stopped box, and does nothing to a running one.
func (b *Box) Start(events event.Sink) error {
	if removed, err := b.removeIfExpired(); removed || err != nil {
		return errors.Join(err, protocol.NoSuchBoxError(b.Name))
	}
	return b.locked(func() error {
		if err := b.tell(protocol.VerbKeepRunning, nil); !isStopped(err) {
			return err
		}
		return b.start(events)
	})
}

// start starts the box with the caller's values of its secrets.
func (b *Box) start(events event.Sink) error { return b.startWith(os.Environ(), events) }

// startWith replaces any keeper with a new one, and waits until its sandbox is up. It takes the secrets from environ.
// If the box has shared layers and this host gives it no overlays, it gets a copy of them.
func (b *Box) startWith(environ []string, events event.Sink) error {
	if !store.HoldsUppers(b.dir.Path) { // the data directory may have been moved
		if _, err := b.flatten(store.FilesDir); err != nil {
			return err
		}
	}
	err := b.spawnKeeper(environ, events)
	if protocol.CodeOf(err) == keeper.NoOverlay {
		if hadLayers, flattenErr := b.flatten(store.FilesDir); flattenErr != nil {
			return flattenErr
		} else if hadLayers {
			err = b.spawnKeeper(environ, events)
		}
	}
	if protocol.CodeOf(err) == keeper.NoOverlay { // that code is not for users
		return errors.New(err.Error())
	}
	return err
}

func (b *Box) spawnKeeper(environ []string, events event.Sink) error {
	lock, err := b.quitKeeper("start")
	if err != nil {
		return err
	}
	defer lock.Close()
	r, err := b.dir.ReadRecord()
	if err != nil {
		return err
	}
	secrets, err := readSecrets(r, environ)
	if err != nil {
		return fmt.Errorf("start box %s: %w", b.Name, err)
	}
	if r.Image != "" {
		opened, err := image.Open(r.Image, events)
		if err != nil {
			return err
		}
		defer opened.Close()
		if err := opened.Hold(b.dir.Path); err != nil {
			return err
		}
	}
	conn, err := keeper.Spawn(b.dir, lock, secrets)
	if err != nil {
		return fmt.Errorf("start the keeper of box %s: %w", b.Name, textfile.Plain(err))
	}
	defer conn.Close()
	if _, err = conn.AwaitReply(events); errors.Is(err, protocol.ErrHungUp) {
		log, _ := textfile.Read(b.dir.Entry(boxdir.KeeperLog), 1<<20)
		return fmt.Errorf("the keeper of box %s ended as it started: %.300s", b.Name, log)
	}
	return err
}

// quitKeeper ends any keeper and its sandbox, and returns the keeper's lock.
// Running commands report verb, which is one of lockrun box, as the cause of their end.
func (b *Box) quitKeeper(verb string) (*os.File, error) {
	lock, err := os.OpenFile(b.dir.Entry(boxdir.KeeperLock), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("box %s: %w", b.Name, textfile.Plain(err))
	}
	for deadline := time.Now().Add(4 * quitLimit); unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			lock.Close()
			return nil, fmt.Errorf("the keeper of box %s does not end", b.Name)
		}
		if conn, err := b.send(protocol.VerbQuit, protocol.Fields{}.With(protocol.FieldBy, verb)); err == nil {
			awaitHangUp(conn)
		}
	}
	if r, err := b.dir.ReadRecord(); err == nil {
		_ = cgroups.RemoveAbandoned(r.Cgroups) // the janitor may be removing them too, and gc tries again
	}
	return lock, nil
}

// Stop ends the box's processes, and keeps its files.
func (b *Box) Stop(events event.Sink) error {
	return b.locked(func() error {
		defer sandbox.ReportFindings(b.dir.Path, events)
		return b.stop()
	})
}

func (b *Box) stop() error {
	conn, err := b.send(protocol.VerbStop, protocol.Fields{}.With(protocol.FieldBy, "stop"))
	if isStopped(err) {
		return nil
	} else if err != nil {
		return err
	}
	awaitHangUp(conn)
	return nil
}

// Pause freezes the box's processes and deadlines.
func (b *Box) Pause() error { return b.tell(protocol.VerbPause, nil) }

// Resume undoes [Box.Pause].
func (b *Box) Resume() error { return b.tell(protocol.VerbResume, nil) }

// Remove removes the box and its files. Unless forced, it refuses while a command or a job runs.
func (b *Box) Remove(force bool, events event.Sink) error {
	return b.locked(func() error {
		if !force {
			if _, err := b.dir.ReadRecord(); err != nil {
				return fmt.Errorf("%w; remove it anyway with -f", err)
			}
			if status, _ := b.status(); status.State == protocol.StateRunning && status.Commands > 0 {
				return protocol.Errorf(protocol.BoxBusy, "box %s has commands running (%d); end them and remove it with -f", b.Name, status.Commands)
			}
		}
		return b.removeAndReport(events)
	})
}

func (b *Box) remove() error { return b.removeAndReport(nil) }

// removeAndReport tells events what the box's last processes had planted in its repository.
func (b *Box) removeAndReport(events event.Sink) error {
	lock, err := b.quitKeeper("rm")
	if err != nil && !errors.Is(err, unix.ENOSPC) { // if there is no room to create the lock file, no keeper holds it
		return err
	}
	defer lock.Close()
	sandbox.ReportFindings(b.dir.Path, events)
	layers, _ := b.usedLayers() // gc finds those of a damaged box
	b.release(layers)
	if err := b.discard(b.dir.Path); err != nil {
		return fmt.Errorf("remove box %s: %w", b.Name, errors.Unwrap(err))
	}
	return nil
}

// whileStopped stops the box for a verb's work on its files, and then returns it to the state that it was in.
func (b *Box) whileStopped(verb string, work func() error) error {
	status, err := b.status()
	if err != nil {
		return err
	}
	if status.State == protocol.StateStopped {
		return work()
	}
	secrets, err := b.currentSecrets()
	if err != nil {
		return err
	}
	lock, err := b.quitKeeper(verb)
	if err != nil {
		return err
	}
	lock.Close()
	err = work()
	if startErr := b.startWith(secrets, nil); startErr != nil {
		return errors.Join(err, startErr)
	}
	for port, address := range status.Ports {
		if now, _ := b.status(); now.Ports[port] == "" {
			_, _ = b.Port(fmt.Sprint(address, ":", port)) // if the address is taken now, box port gives another
		}
	}
	if status.State == protocol.StatePaused {
		err = errors.Join(err, b.Pause())
	}
	return err
}

// whileFrozen does work while the box is frozen or stopped, so that nothing changes its files.
func (b *Box) whileFrozen(work func() error) error {
	if conn, _, err := b.open(protocol.VerbHold, nil, nil); err == nil {
		defer conn.Close()
	} else if !isStopped(err) {
		return err
	}
	return work()
}
