package box

import (
	"sync"
	"sync/atomic"

	"github.com/lockrun/lockrun/internal/sandbox"
)

// suspension keeps a command stopped while its caller is.
type suspension struct {
	keeper *keeper
	caller *conn
	span   *sandbox.Execution
	once   sync.Once
	wanted atomic.Bool
	mutex  sync.Mutex
	// resume is set while the command is stopped.
	resume func()
}

// set does not wait. A box that is frozen by SIGSTOP must stay so, and a change takes effect once it thaws.
func (s *suspension) set(suspended bool) {
	s.wanted.Store(suspended)
	s.once.Do(func() { go s.releaseIfKilled() })
	go s.keeper.whenThawed(func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		if wanted := s.wanted.Load(); wanted && s.resume == nil {
			s.resume = s.span.Suspend()
		} else if !wanted && s.resume != nil {
			s.resume()
			s.resume = nil
		}
	})
}

// releaseIfKilled stops waiting for a stopped caller whose command has timed out, so that the next script gets its turn.
func (s *suspension) releaseIfKilled() {
	if <-s.span.Finished(); s.span.WasKilled() && s.wanted.Load() {
		s.caller.stopReceiving()
	}
}
