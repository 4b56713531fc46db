package fstree

import (
	"runtime"
	"sync"
	"sync/atomic"
)

const (
	// maxWorkers bounds a walk's descriptors, and more threads mostly wait for the filesystem's locks.
	maxWorkers = 4
	// smallTree is how many entries the caller visits alone, since so few are not worth a thread.
	smallTree = 200
)

// Crew shares one walk among several threads, so it does not suit a caller whose thread has ids of its own.
// On two cores, a run on a copy of 20,000 files takes a third less time with it. A nil Crew leaves all the work to the caller.
type Crew struct {
	idle, visited atomic.Int64
	failure       atomic.Pointer[error]
}

// NewCrew returns a crew for one walk.
func NewCrew() *Crew {
	c := &Crew{}
	c.idle.Store(int64(min(runtime.GOMAXPROCS(0), maxWorkers) - 1))
	return c
}

// Each visits the names of a directory, perhaps several at once. The first error in the walk ends it everywhere.
func (c *Crew) Each(d *Dir, names []string, visit func(name string) error) error {
	if c == nil {
		c = &Crew{}
	}
	var taken atomic.Int64
	visitNext := func() bool {
		i := int(taken.Add(1)) - 1
		if i >= len(names) || c.failure.Load() != nil {
			return false
		}
		if err := visit(names[i]); err != nil {
			c.failure.CompareAndSwap(nil, new(err))
		}
		return true
	}
	var helpers sync.WaitGroup
	for hasMore := true; hasMore; hasMore = visitNext() {
		// A deeper directory loses its descriptor while the walk is beneath it.
		if int(taken.Load()) < len(names)-1 && d.depth < levelsKeptOpen && c.hire() {
			helpers.Go(func() {
				for visitNext() {
				}
				c.idle.Add(1)
			})
		}
	}
	c.idle.Add(1) // another thread can work while this one waits
	helpers.Wait()
	c.idle.Add(-1)
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

func (c *Crew) hire() bool {
	idle := c.idle.Load()
	return idle > 0 && c.visited.Add(1) > smallTree && c.idle.CompareAndSwap(idle, idle-1)
}
