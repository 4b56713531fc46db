package gate

import (
	"io"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// Pipes count against a limit that the user's other processes share, so there are few.
	maxPipes   = 16
	pipeSize   = 512 << 10
	bufferSize = 16 << 10
)

type pipe [2]int

func (p *pipe) close() {
	unix.Close(p[0])
	unix.Close(p[1])
}

// pipePool lends empty pipes.
type pipePool struct {
	mutex sync.Mutex
	idle  []*pipe
	lent  int
}

// take returns nil if there is none to be had.
func (pool *pipePool) take() *pipe {
	pool.mutex.Lock()
	defer pool.mutex.Unlock()
	if last := len(pool.idle) - 1; last >= 0 {
		p := pool.idle[last]
		pool.idle, pool.lent = pool.idle[:last], pool.lent+1
		return p
	}
	if pool.lent == maxPipes {
		return nil
	}
	p := new(pipe)
	if unix.Pipe2(p[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return nil
	}
	_, _ = unix.FcntlInt(uintptr(p[0]), unix.F_SETPIPE_SZ, pipeSize) // a smaller one is only slower
	pool.lent++
	return p
}

func (pool *pipePool) giveBack(p *pipe, empty bool) {
	pool.mutex.Lock()
	defer pool.mutex.Unlock()
	if pool.lent--; empty {
		pool.idle = append(pool.idle, p)
	} else {
		p.close()
	}
}

func (pool *pipePool) close() {
	pool.mutex.Lock()
	defer pool.mutex.Unlock()
	for _, p := range pool.idle {
		p.close()
	}
	pool.idle = nil
}

var buffers sync.Pool

// chunk is data on its way from one socket to another: in a pipe, which takes no copy, or else in a
// buffer. An empty chunk holds neither, so an idle connection costs only its sockets.
type chunk struct {
	pool       *pipePool
	pipe       *pipe
	buffer     *[bufferSize]byte
	start, end int
}

// fill reads into an empty chunk.
func (l *chunk) fill(from int) (err error) {
	if l.pipe = l.pool.take(); l.pipe != nil {
		count, err := unix.Splice(from, nil, l.pipe[1], nil, pipeSize, unix.SPLICE_F_NONBLOCK)
		if count > 0 {
			l.end = int(count)
			return nil
		}
		// There may be data even so: splice stops at urgent data, which read skips.
		if l.release(); err != nil && !wouldBlock(err) {
			return err
		}
	}
	if l.buffer, _ = buffers.Get().(*[bufferSize]byte); l.buffer == nil {
		l.buffer = new([bufferSize]byte)
	}
	count, err := unix.Read(from, l.buffer[:])
	if count > 0 {
		l.end = count
		return nil
	}
	if l.release(); err == nil {
		return io.EOF
	}
	return err
}

// empty writes as much as the socket takes.
func (l *chunk) empty(to int) error {
	for l.start < l.end {
		count, err := l.write(to)
		if err != nil {
			return err
		}
		l.start += count
	}
	l.release()
	return nil
}

func (l *chunk) write(to int) (int, error) {
	if l.pipe == nil {
		return unix.SendmsgN(to, l.buffer[l.start:l.end], nil, nil, unix.MSG_NOSIGNAL)
	}
	count, err := unix.Splice(l.pipe[0], nil, to, nil, l.end-l.start, unix.SPLICE_F_NONBLOCK)
	return int(count), err
}

func (l *chunk) release() {
	if l.pipe != nil {
		l.pool.giveBack(l.pipe, l.start == l.end)
	}
	if l.buffer != nil {
		buffers.Put(l.buffer)
	}
	*l = chunk{pool: l.pool}
}
