package intercept

import (
	"net"
	"sync"
	"time"
)

const (
	// minQueued is the size from which a write is likely to be followed by more.
	minQueued = 8 << 10
	maxQueued = 128 << 10
)

var queues sync.Pool

// batchingConn joins large writes that follow each other. crypto/tls writes each record of 16 KiB by itself, and those
// system calls would be most of the gate's work. Nothing waits for more data: what is queued leaves at once.
type batchingConn struct {
	*watchedConn
	mutex   sync.Mutex
	changed sync.Cond
	queued  []byte
	// isSending is set while a goroutine empties the queue.
	isSending, isClosed bool
	err                 error
}

func newBatchingConn(conn *watchedConn) *batchingConn {
	c := &batchingConn{watchedConn: conn}
	c.changed.L = &c.mutex
	return c
}

func (c *batchingConn) Write(data []byte) (int, error) {
	c.mutex.Lock()
	for c.isSending && !c.isClosed && len(c.queued)+len(data) > maxQueued {
		c.changed.Wait()
	}
	if !c.isSending && c.err == nil && (len(data) < minQueued || len(data) > maxQueued) {
		c.mutex.Unlock()
		return c.Conn.Write(data)
	}
	defer c.mutex.Unlock()
	if c.isClosed {
		return 0, net.ErrClosed
	} else if c.err != nil {
		return 0, c.err
	}
	if c.queued == nil {
		queue, found := queues.Get().(*[maxQueued]byte)
		if !found {
			queue = new([maxQueued]byte)
		}
		c.queued = queue[:0]
	}
	if c.queued = append(c.queued, data...); !c.isSending {
		c.isSending = true
		go c.send()
	}
	return len(data), nil
}

func (c *batchingConn) send() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for c.queued != nil && c.err == nil {
		batch := c.queued
		c.queued = nil
		c.changed.Broadcast()
		c.mutex.Unlock()
		_, err := c.Conn.Write(batch)
		queues.Put((*[maxQueued]byte)(batch[:maxQueued]))
		c.mutex.Lock()
		c.err = err
	}
	c.isSending = false
	c.changed.Broadcast()
	if c.isClosed {
		_ = c.watchedConn.Close()
	}
}

// Close takes effect once the queue is empty, but does not wait for that.
func (c *batchingConn) Close() error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.isClosed = true; !c.isSending {
		return c.watchedConn.Close()
	}
	c.changed.Broadcast()
	return c.SetReadDeadline(time.Now())
}

// SetWriteDeadline does nothing. crypto/tls sets one as it closes, which would lose the queue. A write that is stuck
// ends when the connection is cut.
func (c *batchingConn) SetWriteDeadline(time.Time) error { return nil }

// CloseWrite lets a server end its response before it has read the whole request.
func (c *batchingConn) CloseWrite() error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for c.isSending {
		c.changed.Wait()
	}
	return c.Conn.(*net.TCPConn).CloseWrite()
}
