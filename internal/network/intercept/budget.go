package intercept

import (
	"context"
	"net/http"
	"sync/atomic"
)

// These bound the gate's memory, which no limit of the sandbox's counts.
const (
	// For one request, and one connection.
	maxHeaderBytes = 64 << 10
	maxStreams     = 100
	maxFrameSize   = 64 << 10
	// clientWindow is how much an HTTP/2 client may send ahead. It is on the same machine, so a little is enough.
	clientWindow = 512 << 10

	// For the whole sandbox.
	maxRequests       = 1024
	maxAllHeaderBytes = 16 << 20
	// A distant host is fast only if it may send far ahead. That many HTTP/2 connections get wideWindow.
	maxWideWindows           = 32
	wideWindow, narrowWindow = 3 << 20, 128 << 10
)

// budget counts what a sandbox's requests hold.
type budget struct {
	requests                 chan struct{}
	headerBytes, wideWindows atomic.Int64
}

// admit waits until there is room for a request. It fails if there is none even for its header to wait.
func (b *budget) admit(alive context.Context, r *http.Request) (release func(), isAdmitted bool) {
	const perRequest, perField = 2 << 10, 64
	size := int64(perRequest + len(r.Method) + len(r.Host) + len(r.RequestURI) + perField*len(r.Trailer))
	for name, values := range r.Header {
		for _, value := range values {
			size += int64(perField + len(name) + len(value))
		}
	}
	if b.headerBytes.Add(size) <= maxAllHeaderBytes {
		select {
		case b.requests <- struct{}{}:
			return func() {
				<-b.requests
				b.headerBytes.Add(-size)
			}, true
		case <-alive.Done():
		}
	}
	b.headerBytes.Add(-size)
	return nil, false
}

// window returns how much a host may send ahead on an HTTP/2 connection that lasts until alive ends.
func (b *budget) window(alive context.Context) int {
	if b.wideWindows.Add(1) > maxWideWindows {
		b.wideWindows.Add(-1)
		return narrowWindow
	}
	context.AfterFunc(alive, func() { b.wideWindows.Add(-1) })
	return wideWindow
}
