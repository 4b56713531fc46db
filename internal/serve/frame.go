package serve

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"sync"
)

// Version is the protocol's. It changes only if an existing client would break.
const Version = 1

const (
	headerSize = 5
	// maxRequest bounds a client's frame, and a call's arguments and variables together. It is above what execve takes.
	maxRequest = 16 << 20
	maxOutput  = 64 << 10
)

// kind is the first byte of a frame.
type kind byte

// The frames that a client sends.
const (
	kindArgument  kind = 'a'
	kindVariable  kind = 'e'
	kindDirectory kind = 'd'
	kindCall      kind = 'c'
	kindInput     kind = 'i'
)

// The frames that the server sends.
const (
	kindHello     kind = 'h'
	kindStdout    kind = '1'
	kindStderr    kind = '2'
	kindMessage   kind = 'm'
	kindNextInput kind = 'n'
	kindOutcome   kind = 'x'
)

// readFrame puts the body in buffer if it fits. It returns io.EOF or io.ErrUnexpectedEOF once the client is gone.
func readFrame(from io.Reader, buffer []byte) (kind, []byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > maxRequest {
		return 0, nil, fmt.Errorf("a frame of kind %q has %d bytes; the limit is %d", header[0], size, maxRequest)
	}
	body := slices.Grow(buffer[:0], int(size))[:size]
	_, err := io.ReadFull(from, body)
	return kind(header[0]), body, err
}

// frameWriter gathers frames until it is flushed. Any goroutine may use it.
type frameWriter struct {
	mutex sync.Mutex
	to    *bufio.Writer
}

func (w *frameWriter) add(k kind, body []byte) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	// The buffer remembers an error for flush.
	_, _ = w.to.Write(binary.BigEndian.AppendUint32([]byte{byte(k)}, uint32(len(body))))
	_, _ = w.to.Write(body)
}

// addOutput adds as many frames as the data needs.
func (w *frameWriter) addOutput(k kind, data []byte) {
	for piece := range slices.Chunk(data, maxOutput) {
		w.add(k, piece)
	}
}

func (w *frameWriter) flush() error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.to.Flush()
}
