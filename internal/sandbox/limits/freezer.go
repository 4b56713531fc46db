package limits

import (
	"errors"
	"sync"

	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// freezer keeps a sandbox frozen for as long as a pause or a walk of its files needs that.
type freezer struct {
	group *cgroups.Group
	top   func() int

	mutex   sync.Mutex
	holders int
	thaw    func() error
}

// hold returns once no process runs. They run again when every holder has called release.
func (f *freezer) hold() (release func() error, err error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	switch {
	case f.holders > 0:
	case f.group.CanFreeze():
		f.thaw, err = f.group.Thaw, f.group.Freeze()
	default:
		f.thaw, err = stopProcesses(f.top())
	}
	if err != nil {
		return nil, err
	}
	f.holders++
	return f.release, nil
}

func (f *freezer) release() error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.holders == 1 {
		if err := f.thaw(); err != nil {
			return err
		}
	}
	f.holders--
	return nil
}

// unlessFrozen does work that would continue processes, but not while they must stay stopped.
func (f *freezer) unlessFrozen(work func()) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.holders == 0 {
		work()
	}
}

// stopProcesses freezes by SIGSTOP.
func stopProcesses(top int) (thaw func() error, err error) {
	resume, stopped := proctree.Stop(top)
	if !stopped {
		resume()
		return nil, errors.New("the box has no cgroup to freeze, and its processes keep each other running")
	}
	return func() error {
		resume()
		return nil
	}, nil
}
