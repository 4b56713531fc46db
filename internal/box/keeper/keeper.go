// Package keeper is the process that keeps one box running. It owns the box's sandbox, starts commands, scripts
// and jobs in it for callers, and enforces --idle-timeout and --ttl.
//
// Start reading at [Run], and then at serve.go, which answers the requests of package protocol. lifecycle.go has the box's states.
package keeper

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// keeper serves one start of a box. Once the box has stopped, it stays only to enforce a --ttl.
type keeper struct {
	dir boxdir.Dir
	// latestPolicy is replaced, and never changed, while life's mutex is held. The sandbox has the shares from the start.
	latestPolicy atomic.Pointer[policy.Policy]
	// record is guarded by life.
	record boxdir.Record
	// sandbox may be used only while life says that the box has not stopped. It is nil in a keeper from [SpawnForTTL].
	sandbox *sandbox.Instance
	life    *lifecycle
	jobs    jobTable
	shell   persistentShell
	python  interpreter
	renames renames
	// trimTimer calls trimMemory.
	trimTimer *time.Timer
}

// Run is the main function of the process that [Spawn] starts. It returns only if the box cannot start.
func Run(dir string) error {
	starter := &protocol.Conn{FD: starterFD}
	if _, err := starter.Peer(); err != nil {
		return fmt.Errorf("%s is for lockrun's own use", Flag)
	}
	unix.CloseOnExec(starterFD)
	unix.CloseOnExec(lockFD)
	_ = os.WriteFile("/proc/self/comm", []byte("lockrun-box"), 0)
	k := &keeper{dir: boxdir.Dir{Name: filepath.Base(dir), Path: dir}, jobs: jobTable{running: map[string]*runningJob{}}}
	listener, err := k.start(starter)
	starter.Reply(nil, err)
	if err != nil {
		return err
	}
	starter.Close()
	k.trimTimer = time.AfterFunc(firstTrimDelay, trimMemory)
	k.life = newLifecycle(k.dir.Name, *k.currentPolicy(), k.record.Expires, k)
	if k.sandbox == nil {
		k.life.awaitExpiry()
	} else {
		k.life.startTimers()
		go func() {
			k.sandbox.AwaitEnd()
			k.life.stop(nil)
		}()
	}
	for {
		fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
		if err == nil {
			go k.serve(&protocol.Conn{FD: fd})
		} else if !errors.Is(err, unix.EINTR) {
			time.Sleep(10 * time.Millisecond) // out of descriptors or memory, until a command ends
		}
	}
}

func (k *keeper) currentPolicy() *policy.Policy { return k.latestPolicy.Load() }

func (k *keeper) load() error {
	record, p, err := k.dir.Read()
	k.record = record
	k.latestPolicy.Store(&p)
	return err
}

func (k *keeper) start(starter *protocol.Conn) (listener int, err error) {
	if err = k.load(); err != nil {
		return -1, err
	}
	if os.Getenv(onlyForTTL) != "" {
		return protocol.Listen(k.dir.Entry(boxdir.Socket))
	}
	var secrets protocol.Message
	if len(k.record.Placeholders) > 0 {
		if secrets, err = starter.Receive(); err != nil {
			return -1, err
		}
	}
	p := *k.currentPolicy()
	if p.Seccomp != "" {
		p.Seccomp = k.dir.Entry(boxdir.SeccompFile)
	}
	// A box never falls back from namespaces once it has had them, and each isolation stores --cow changes in its own form.
	if k.record.Isolation == policy.IsolationNamespaces || k.record.Isolation != "" && len(p.Cow) > 0 {
		p.Isolation = k.record.Isolation
	}
	if _, err := os.Lstat(k.dir.Entry(store.SharedMemoryDir)); err == nil {
		if err := asowner.Remove(k.dir.Entry(store.SharedMemoryDir)); err != nil {
			return -1, err
		}
	}
	if k.sandbox, err = sandbox.StartInstance(p, k.dir.Path, k.record.PinnedInputs, secrets.All(protocol.FieldSecret), starter.Notify); err != nil {
		return -1, withOverlayCode(err)
	}
	if err = k.recordStart(); err == nil {
		if listener, err = protocol.Listen(k.dir.Entry(boxdir.Socket)); err == nil {
			return listener, nil
		}
		err = fmt.Errorf("make the socket of box %s: %w", k.dir.Name, err)
	}
	return -1, errors.Join(err, k.sandbox.Stop())
}

// recordStart updates the record. A box must be able to start on a full disk, so that its files can be saved or deleted.
// So a full disk is no error if only the cgroups have changed, which are recorded just for cleaning up after a crash.
func (k *keeper) recordStart() error {
	last := k.record
	enforced, _ := k.sandbox.Enforced()
	k.record.Isolation, k.record.Cgroups = enforced.Isolation, k.sandbox.Cgroups()
	k.record.SetLayers(k.sandbox.Layers())
	err := k.dir.WriteRecord(k.record)
	isFull := errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)
	if isFull && last.Isolation == k.record.Isolation && reflect.DeepEqual(last.Layers, k.record.Layers) {
		return nil
	}
	return err
}

// The following methods are the [effects] of the lifecycle.

func (k *keeper) freeze() error { return k.sandbox.Pause() }

func (k *keeper) thaw() error { return k.sandbox.Resume() }

func (k *keeper) stopSandbox(cause event.Event) {
	k.renames.end()
	k.prepareToStop(cause)
	k.sandbox.Blame(cause)
	logError(k.sandbox.Stop())
}

func (k *keeper) saveExpiry(expires time.Time) {
	k.record.Expires = expires
	logError(k.dir.WriteRecord(k.record))
}

// removeBox uses another process, since removal takes the lock of callers that may be waiting for this keeper.
func (k *keeper) removeBox() {
	remover := &exec.Cmd{Path: "/proc/self/exe", Args: []string{"lockrun", "box", "rm", "--force", k.dir.Name}, Stderr: os.Stderr}
	if err := remover.Run(); err != nil {
		logError(fmt.Errorf("remove the expired box: %w", err))
	}
}

func (k *keeper) exit() {
	_ = os.Remove(k.dir.Entry(boxdir.Socket))
	os.Exit(0)
}

// logError writes to the keeper's log. It is for errors that no caller is waiting to hear of.
func logError(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, time.Now().UTC().Format(time.RFC3339), display.Printable(err.Error()))
	}
}
