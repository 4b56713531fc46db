package layer

import "io"

const (
	chunkSize   = 256 << 10
	chunksAhead = 4
)

// Ahead is a reader whose source is read in advance, by a goroutine.
type Ahead struct {
	full, free  chan []byte
	stop        chan struct{}
	chunk, rest []byte
	// err is set before full is closed.
	err error
}

// ReadAhead starts to read from a source. The caller must call Stop.
func ReadAhead(from io.Reader) *Ahead {
	a := &Ahead{full: make(chan []byte, chunksAhead), free: make(chan []byte, chunksAhead), stop: make(chan struct{})}
	for range chunksAhead {
		a.free <- make([]byte, chunkSize)
	}
	go func() {
		defer close(a.full)
		for a.err == nil {
			select {
			case <-a.stop:
				a.err = io.ErrClosedPipe
			case chunk := <-a.free:
				size := 0
				for n := 0; size < chunkSize && a.err == nil; size += n {
					n, a.err = from.Read(chunk[size:chunkSize])
				}
				a.full <- chunk[:size]
			}
		}
	}()
	return a
}

func (a *Ahead) Read(buffer []byte) (int, error) {
	for len(a.rest) == 0 {
		if a.chunk != nil {
			a.free <- a.chunk
		}
		if a.chunk = <-a.full; a.chunk == nil {
			return 0, a.err
		}
		a.rest = a.chunk
	}
	n := copy(buffer, a.rest)
	a.rest = a.rest[n:]
	return n, nil
}

// Stop returns once the source is no longer being read.
func (a *Ahead) Stop() {
	close(a.stop)
	for range a.full {
	}
}
