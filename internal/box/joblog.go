package box

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
)

// A job's log is its two newest files named log.N, each of half the log's size. A file is frames: the
// stream, 1 or 2, a length in four bytes (little-endian), and that much output.
const (
	logPrefix      = "log."
	frameHeader    = 5
	defaultLogSize = 1 << 20
)

type logWriter struct {
	dir            string
	half           int64
	file           *os.File
	number, filled int64
	dropped        bool
}

type logStream struct {
	*logWriter
	stream byte
}

func logName(dir string, number int64) string {
	return dir + "/" + logPrefix + strconv.FormatInt(number, 10)
}

// Write never fails: a job must not die of its log.
func (s logStream) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		if s.file == nil || s.filled >= s.half {
			s.rotate()
		}
		size := min(int64(len(rest)), s.half-s.filled)
		frame := append(binary.LittleEndian.AppendUint32([]byte{s.stream}, uint32(size)), rest[:size]...)
		s.filled, rest = s.filled+size, rest[size:]
		if _, err := s.file.Write(frame); err != nil { // a file ends at a torn frame
			s.filled, s.dropped = s.half, true
		}
	}
	return len(data), nil
}

func (w *logWriter) rotate() {
	w.close()
	w.number, w.filled = w.number+1, 0
	w.dropped = os.Remove(logName(w.dir, w.number-2)) == nil || w.dropped
	w.file, _ = os.OpenFile(logName(w.dir, w.number), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
}

func (w *logWriter) close() { _ = w.file.Close() }

// logReader reads a log that may be growing.
type logReader struct {
	dir            string
	number, offset int64
	// skipped: some of the output had been dropped.
	skipped bool
}

// copyNew writes what has been logged since the last call.
func (r *logReader) copyNew(stdout, stderr io.Writer) error {
	entries, _ := os.ReadDir(r.dir)
	var numbers []int64
	for _, entry := range entries {
		if number, err := strconv.ParseInt(strings.TrimPrefix(entry.Name(), logPrefix), 10, 64); err == nil && number >= r.number {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	for i, number := range numbers {
		if number != r.number {
			r.skipped = r.skipped || i == 0 && (r.number > 0 || number > 1)
			r.number, r.offset = number, 0
		}
		file, err := os.Open(logName(r.dir, number))
		if err != nil {
			r.skipped = true
			continue
		}
		data, err := io.ReadAll(io.NewSectionReader(file, r.offset, 1<<62))
		file.Close()
		taken, writeErr := copyFrames(data, stdout, stderr)
		if r.offset += taken; err != nil || writeErr != nil {
			return errors.Join(err, writeErr)
		}
	}
	return nil
}

// copyFrames returns the size of the whole frames.
func copyFrames(data []byte, stdout, stderr io.Writer) (taken int64, err error) {
	for len(data) >= frameHeader && err == nil {
		end := frameHeader + int64(binary.LittleEndian.Uint32(data[1:]))
		if end > int64(len(data)) {
			break
		}
		out := stdout
		if data[0] == 2 {
			out = stderr
		}
		_, err = out.Write(data[frameHeader:end])
		data, taken = data[end:], taken+end
	}
	return taken, err
}
