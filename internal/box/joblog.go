package box

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/lockrun/lockrun/internal/sys/textfile"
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
	// outgrown: output was dropped to keep the log within its size.
	outgrown bool
	// failed is why output could first not be written. Any goroutine may read it.
	failed atomic.Pointer[string]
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
			s.filled = s.half
			s.fail(err)
		}
	}
	return len(data), nil
}

func (w *logWriter) rotate() {
	w.close()
	w.number, w.filled = w.number+1, 0
	removed := os.Remove(logName(w.dir, w.number-2)) == nil
	w.outgrown = w.outgrown || removed && w.failure() == ""
	var err error
	if w.file, err = os.OpenFile(logName(w.dir, w.number), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err != nil {
		w.fail(err)
	}
}

func (w *logWriter) fail(err error) { w.failed.CompareAndSwap(nil, new(textfile.Plain(err).Error())) }

// failure returns why output could not be written, or "".
func (w *logWriter) failure() string { return *cmp.Or(w.failed.Load(), new(string)) }

func (w *logWriter) close() { _ = w.file.Close() }

// logReader reads a log that may be growing.
type logReader struct {
	dir            string
	number, offset int64
	// skipped: some of the output had been dropped.
	skipped bool
	// torn is, for each stream, how many of its next bytes may be the rest of a character whose start was dropped.
	torn [2]int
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
			if i == 0 && (r.number > 0 || number > 1) {
				r.skip()
			}
			r.number, r.offset = number, 0
		}
		file, err := os.Open(logName(r.dir, number))
		if err != nil {
			r.skip()
			continue
		}
		info, err := file.Stat()
		if err == nil {
			err = r.copyFrames(file, info.Size(), [2]io.Writer{stdout, stderr})
		}
		if file.Close(); err != nil {
			return err
		}
	}
	return nil
}

func (r *logReader) skip() { r.skipped, r.torn = true, [2]int{utf8.UTFMax - 1, utf8.UTFMax - 1} }

// copyFrames copies a file's whole frames from the offset on.
func (r *logReader) copyFrames(file io.ReaderAt, fileSize int64, outputs [2]io.Writer) error {
	frames := bufio.NewReader(io.NewSectionReader(file, r.offset, fileSize-r.offset))
	var header [frameHeader]byte
	var data []byte
	for r.offset+frameHeader <= fileSize {
		if _, err := io.ReadFull(frames, header[:]); err != nil {
			return err
		}
		size, stream := int(binary.LittleEndian.Uint32(header[1:])), (header[0]-1)&1
		if r.offset+frameHeader+int64(size) > fileSize {
			break
		}
		data = slices.Grow(data[:0], size)[:size]
		if _, err := io.ReadFull(frames, data); err != nil {
			return err
		}
		r.offset += frameHeader + int64(size)
		if _, err := outputs[stream].Write(trimTorn(data, &r.torn[stream])); err != nil {
			return err
		}
	}
	return nil
}

// trimTorn drops the continuation bytes at the start of data, up to the count that is left.
func trimTorn(data []byte, left *int) []byte {
	for *left > 0 && len(data) > 0 && !utf8.RuneStart(data[0]) {
		data, *left = data[1:], *left-1
	}
	if len(data) > 0 {
		*left = 0
	}
	return data
}
