// Package joblog keeps the output of a box's job within a fixed size. The keeper has the [Writer], and each caller a [Reader].
//
// A log is its two newest files named log.N, each of which holds up to half of the size. A file is a series of frames.
// A frame is a byte for the stream (1 or 2), a little-endian 32-bit length, and that much output.
package joblog

import (
	"cmp"
	"encoding/binary"
	"io"
	"os"
	"strconv"
	"sync/atomic"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	filePrefix = "log."
	headerSize = 5
)

func filePath(dir string, number int64) string {
	return dir + "/" + filePrefix + strconv.FormatInt(number, 10)
}

// Writer writes one log. Only [Writer.Failure] may be called from another goroutine.
type Writer struct {
	// Dropped is set once output has been dropped to keep the log within its size.
	Dropped bool

	dir string
	// perFile is how much output one file takes.
	perFile int64
	file    *os.File
	// number is the current file's, and filled is how much output that has.
	number, filled int64
	failure        atomic.Pointer[string]
}

// NewWriter starts a log in a directory.
func NewWriter(dir string, size int64) *Writer { return &Writer{dir: dir, perFile: (size + 1) / 2} }

// Stream returns the writer for stdout (1) or stderr (2). It never fails, since a job must not die because of its log.
func (w *Writer) Stream(number int) io.Writer { return stream{w, byte(number)} }

type stream struct {
	log    *Writer
	number byte
}

func (s stream) Write(data []byte) (int, error) {
	for w, rest := s.log, data; len(rest) > 0; {
		if w.file == nil || w.filled >= w.perFile {
			w.rotate()
		}
		size := min(int64(len(rest)), w.perFile-w.filled)
		frame := append(binary.LittleEndian.AppendUint32([]byte{s.number}, uint32(size)), rest[:size]...)
		w.filled, rest = w.filled+size, rest[size:]
		if _, err := w.file.Write(frame); err != nil {
			w.filled = w.perFile // nothing can follow a partial frame
			w.fail(err)
		}
	}
	return len(data), nil
}

func (w *Writer) rotate() {
	w.Close()
	w.number, w.filled = w.number+1, 0
	removed := os.Remove(filePath(w.dir, w.number-2)) == nil
	w.Dropped = w.Dropped || removed && w.Failure() == ""
	var err error
	if w.file, err = os.OpenFile(filePath(w.dir, w.number), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err != nil {
		w.fail(err)
	}
}

func (w *Writer) fail(err error) { w.failure.CompareAndSwap(nil, new(textfile.Plain(err).Error())) }

// Failure returns the first reason why output could not be written, or "".
func (w *Writer) Failure() string { return *cmp.Or(w.failure.Load(), new(string)) }

// Close closes the current file.
func (w *Writer) Close() { _ = w.file.Close() }
