package gate

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// stallLimit is how long a connection that is ending may go without moving a byte.
	stallLimit = 2 * time.Second
	// queueLimit bounds what the kernel holds for a peer that does not read, since no limit of the
	// sandbox's counts it. What is in flight is not bounded, so a distant host is no slower.
	queueLimit = 512 << 10
)

// stream is a connected TCP socket.
type stream interface {
	syscall.Conn
	io.Closer
	SetReadDeadline(time.Time) error
}

// reset closes a stream so that its peer sees a failure, and not the end of the data.
func reset(s stream) {
	_ = rawOf(s).Control(func(fd uintptr) {
		_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	})
	_ = s.Close()
}

func wouldBlock(err error) bool { return errors.Is(err, unix.EAGAIN) }

// side is one of a relay's two sockets.
type side struct {
	raw syscall.RawConn
	// The kernel reports a reset only once, to a read or to a write. wasReset remembers one that a write got,
	// so that the reader does not mistake the end of the data for a clean close.
	mutex    sync.Mutex
	wasReset bool
}

// errPeerGone ends one direction. What that peer sent before it went is still to be passed on.
var errPeerGone = errors.New("the peer takes no more data")

// relay passes data, half-closes and resets both ways, and closes both streams. near is the sandbox's.
func (g *Gate) relay(ctx context.Context, near, far stream) { g.relayNoting(ctx, near, far, func() {}) }

// relayNoting is relay that calls noteTraffic each time that data moves.
func (g *Gate) relayNoting(ctx context.Context, near, far stream, noteTraffic func()) {
	var moved atomic.Int64
	noteMove := func() {
		moved.Add(1)
		noteTraffic()
	}
	nearSide, farSide := &side{raw: rawOf(near)}, &side{raw: rawOf(far)}
	for _, s := range []*side{nearSide, farSide} {
		_ = s.raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, queueLimit)
		})
	}
	sent, received := make(chan error, 1), make(chan error, 1)
	var pumps sync.WaitGroup
	defer pumps.Wait()
	pumps.Go(func() { sent <- g.pump(ctx, nearSide, farSide, noteMove) })
	pumps.Go(func() { received <- g.pump(ctx, farSide, nearSide, noteMove) })

	var stalls <-chan time.Time
	var movedBefore int64
	closing, clean := g.closing, true
	// Once the sandbox is gone, only what it sent matters.
	for sending, receiving := true, true; sending || receiving && closing != nil; {
		var err error
		select {
		case err = <-sent:
			sending = false
		case err = <-received:
			receiving = false
		case <-closing:
			closing = nil
		case <-stalls:
			if moved.Load() == movedBefore {
				err = unix.ETIMEDOUT
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			if clean = false; !errors.Is(err, errPeerGone) {
				break
			}
		}
		if !clean || closing == nil {
			stalls, movedBefore = time.After(stallLimit), moved.Load()
		}
	}
	if clean {
		_, _ = near.Close(), far.Close()
		return
	}
	farSide.awaitDelivery(ctx)
	nearSide.awaitDelivery(ctx)
	reset(far)
	reset(near)
}

// pump moves one direction's data, and then its end.
func (g *Gate) pump(ctx context.Context, from, to *side, noteMove func()) error {
	chunk := chunk{pool: &g.pipes}
	defer chunk.release()
	for ctx.Err() == nil {
		var err error
		if closed := from.raw.Read(func(fd uintptr) bool { err = chunk.fill(int(fd)); return !wouldBlock(err) }); closed != nil {
			return closed
		} else if errors.Is(err, io.EOF) {
			return from.passEnd(to)
		} else if err != nil {
			return err
		}
		if closed := to.raw.Write(func(fd uintptr) bool {
			to.mutex.Lock()
			defer to.mutex.Unlock()
			noteMove()
			err = chunk.empty(int(fd))
			to.wasReset = to.wasReset || err != nil && !wouldBlock(err) && !errors.Is(err, unix.EPIPE)
			return !wouldBlock(err)
		}); closed != nil {
			return closed
		} else if err != nil {
			return errPeerGone
		}
	}
	return ctx.Err()
}

func (s *side) passEnd(to *side) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.wasReset {
		return unix.ECONNRESET
	}
	return to.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
}

// awaitDelivery waits while the peer is still taking what was written, which a reset would discard.
func (s *side) awaitDelivery(ctx context.Context) {
	before, since := -1, time.Now()
	for pause := time.Millisecond; time.Since(since) < stallLimit; pause = min(2*pause, 100*time.Millisecond) {
		unsent := 0
		_ = s.raw.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil && info.State != unix.BPF_TCP_CLOSE {
				unsent, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
			}
		})
		if unsent == 0 {
			return
		}
		if unsent != before {
			before, since = unsent, time.Now()
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}
