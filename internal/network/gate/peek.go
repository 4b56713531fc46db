package gate

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/network/intercept"
)

// These are the most that is peeked at: to tell a protocol, and to read a TLS ClientHello.
const (
	maxGreeting    = 256
	maxClientHello = 32 << 10
)

// peek waits until isEnough accepts the first bytes that a stream has received, and leaves them there to be read.
// It also returns once no more can come, or ctx ends.
func peek(ctx context.Context, s stream, limit int, isEnough func(start []byte) bool) (start []byte) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = s.SetReadDeadline(time.Now())
		close(interrupted)
	})
	buffer := make([]byte, limit)
	_ = rawOf(s).Read(func(fd uintptr) bool {
		isLast := isHungUp(fd)
		count, _, err := unix.Recvfrom(int(fd), buffer, unix.MSG_PEEK)
		if err != nil {
			return !wouldBlock(err) && !errors.Is(err, unix.EINTR)
		}
		start = buffer[:count]
		return isEnough(start) || isLast || count == 0 || count == limit
	})
	if !stop() {
		<-interrupted
		_ = s.SetReadDeadline(time.Time{})
	}
	return start
}

func isHungUp(fd uintptr) bool {
	events := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
	ready, _ := unix.Poll(events, 0)
	return ready > 0
}

func hasHungUp(s stream) (hungUp bool) {
	_ = rawOf(s).Control(func(fd uintptr) { hungUp = isHungUp(fd) })
	return hungUp
}

// recognize returns the protocol of a new connection, which is undecided if it ends before either side has spoken.
// If only HTTP is allowed, the server's end does not count, since a request can be sent on a new connection.
func recognize(ctx context.Context, near, far stream, onlyHTTP bool) intercept.Protocol {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	spoke := make(chan bool)
	go func() {
		greeting := peek(ctx, far, maxGreeting, func([]byte) bool { return true })
		isOther := len(greeting) > 0 && !intercept.IsHTTP2Greeting(greeting)
		if isOther || len(greeting) == 0 && !onlyHTTP {
			cancel()
		}
		spoke <- isOther
	}()
	start := peek(ctx, near, maxGreeting, func(start []byte) bool { return intercept.Recognize(start) != intercept.Undecided })
	cancel()
	protocol := intercept.Recognize(start)
	if serverSpoke := <-spoke; protocol == intercept.Undecided && (serverSpoke || len(start) > 0) {
		return intercept.Other
	}
	return protocol
}

// serverName returns the name that a TLS client asks for, or "". isWhole is false if its hello is cut short or too long.
func serverName(ctx context.Context, near stream) (name string, isWhole bool) {
	peek(ctx, near, maxClientHello, func(start []byte) bool {
		name, isWhole = intercept.ServerName(start)
		return isWhole
	})
	return name, isWhole
}
