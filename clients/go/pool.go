package lockrun

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	maxIdleServers = 8
	maxIdleTime    = 30 * time.Second
)

// serverKey is what a server keeps from its start, and so what must be the same for it to be used again.
type serverKey struct {
	program  string
	uid, gid int
}

// server is a child that runs `lockrun serve`. It takes one call at a time.
type server struct {
	key    serverKey
	cmd    *exec.Cmd
	stdin  io.Writer
	stdout *os.File
	frames *bufio.Reader
	body   []byte
	// stderr can be read once exited is closed.
	stderr bytes.Buffer
	exited chan struct{}
	expiry *time.Timer
}

func startServer(key serverKey) (*server, error) {
	// Unlike Cmd.StdoutPipe, this one can still be read after the child has been waited for.
	stdout, childEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childEnd.Close()
	s := &server{key: key, cmd: exec.Command(key.program, "serve"), stdout: stdout, exited: make(chan struct{})}
	s.frames = bufio.NewReaderSize(stdout, inputPieceSize)
	s.cmd.Stdout, s.cmd.Stderr, s.cmd.WaitDelay = childEnd, &s.stderr, time.Second
	if s.stdin, err = s.cmd.StdinPipe(); err == nil {
		err = s.cmd.Start()
	}
	if err != nil {
		stdout.Close()
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	go func() {
		_ = s.cmd.Wait() // failure has the status
		close(s.exited)
	}()
	return s, nil
}

// kill ends the server, and so cancels its call. It may be called more than once.
func (s *server) kill() {
	_ = s.cmd.Process.Kill() // it may have exited
	<-s.exited
	s.stdout.Close()
}

func (s *server) hasExited() bool {
	select {
	case <-s.exited:
		return true
	default:
		return false
	}
}

// failure returns the error for a server that has broken off.
func (s *server) failure() error {
	select {
	case <-s.exited: // its own status says more than the kill's would
	case <-time.After(time.Second):
	}
	s.kill()
	return failure(strings.TrimSuffix(fmt.Sprintf("lockrun serve ended with %v: %s", s.cmd.ProcessState, bytes.TrimSpace(s.stderr.Bytes())), ": "))
}

// exchange sends a call and reads its answer. After an error, the server has been killed.
func (s *server) exchange(ctx context.Context, request []byte, c call, a *answer) (err error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	spare := context.AfterFunc(ctx, s.kill)
	defer func() {
		if !spare() || a.outcome == nil || err != nil { // a writer that panics leaves neither an outcome nor an error
			s.kill()
		}
		if err != nil && ctx.Err() != nil { // a call that has ended stands, even if it was cancelled at that moment
			err = context.Cause(ctx)
		}
	}()
	if _, err := s.stdin.Write(request); err != nil {
		return notSentError{s.failure()}
	}
	return s.receive(c, a, abort)
}

// notSentError is the failure of a server that had gone before it got the call.
type notSentError struct{ error }

func (e notSentError) Unwrap() error { return e.error }

// pool holds the servers that have no call.
type pool struct {
	mutex  sync.Mutex
	idle   []*server
	closed bool
}

// exchange makes a call on an idle server, or else on a new one.
func (p *pool) exchange(ctx context.Context, program string, request []byte, c call, a *answer) (err error) {
	key := serverKey{program, os.Geteuid(), os.Getegid()}
	for ctx.Err() == nil {
		s := p.take(key)
		isNew := s == nil
		if isNew {
			if s, err = startServer(key); err != nil {
				return err
			}
		}
		if err = s.exchange(ctx, request, c, a); err == nil {
			p.put(s)
			return nil
		}
		if ctx.Err() == nil && (isNew || !errors.As(err, &notSentError{})) {
			return err
		}
	}
	return ctx.Err()
}

// take returns the idle server with this key that was used last, or nil.
func (p *pool) take(key serverKey) *server {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for i, s := range slices.Backward(p.idle) {
		if s.key == key && s.expiry.Stop() {
			p.idle = slices.Delete(p.idle, i, i+1)
			return s
		}
	}
	return nil
}

func (p *pool) put(s *server) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.closed || len(p.idle) == maxIdleServers || s.hasExited() {
		s.kill()
		return
	}
	p.idle = append(p.idle, s)
	s.expiry = time.AfterFunc(maxIdleTime, func() { p.expire(s) })
}

func (p *pool) expire(s *server) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(idle *server) bool { return idle == s })
	s.kill()
}

func (p *pool) close() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, s := range p.idle {
		s.expiry.Stop()
		s.kill()
	}
	p.idle, p.closed = nil, true
}
