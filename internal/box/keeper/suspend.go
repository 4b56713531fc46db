package keeper

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/sandbox"
)

// suspension keeps a command stopped while its caller is stopped.
type suspension struct {
	life      *lifecycle
	caller    *protocol.Conn
	execution *sandbox.Execution
	once      sync.Once
	wanted    atomic.Bool
	mutex     sync.Mutex
	// resume is set while the command is stopped.
	resume func()
}

// set returns at once. In a frozen box the change waits for the thaw, since SIGCONT would undo a freeze by SIGSTOP.
func (s *suspension) set(suspended bool) {
	s.wanted.Store(suspended)
	s.once.Do(func() { go s.abandonCallerIfKilled() })
	go s.life.whenThawed(func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		if wanted := s.wanted.Load(); wanted && s.resume == nil {
			s.resume = s.execution.Suspend()
		} else if !wanted && s.resume != nil {
			s.resume()
			s.resume = nil
		}
	})
}

// abandonCallerIfKilled stops waiting for a stopped caller whose command has timed out, so that the next script gets its turn.
func (s *suspension) abandonCallerIfKilled() {
	if <-s.execution.Finished(); s.execution.WasKilled() && s.wanted.Load() {
		s.caller.Shutdown(unix.SHUT_RD)
	}
}
