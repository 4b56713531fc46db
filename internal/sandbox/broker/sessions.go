package broker

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// Sessions records the sessions that a sandbox's processes have started. A process cannot join an existing
// session, so an orphan's session shows whether it came from the sandbox.
type Sessions struct {
	mutex sync.Mutex
	// started is a bitmap of session ids, so that a command that starts millions costs little memory.
	started map[int]uint64
}

// Has reports whether the sandbox started a session.
func (s *Sessions) Has(session int) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.started[session/64]&(1<<(session%64)) != 0
}

func handleSetsid(b *Broker, c *call) (int, error) {
	session := proctree.Leader(int(c.tid))
	if session == 0 || b.checkStillWaiting(c) != nil {
		return 0, unix.EPERM
	}
	s := b.Sessions
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.started == nil {
		s.started = map[int]uint64{}
	}
	s.started[session/64] |= 1 << (session % 64)
	return 0, errContinue
}
