package joblog

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Reader reads a log that may be growing. An offset counts the bytes of both streams from the start of the job.
type Reader struct {
	Dir string
	// Since is the offset before which nothing is written.
	Since int64
	// WholeCharacters has each UTF-8 character written in one piece, when its last byte is read. See [Reader.Flush].
	WholeCharacters bool
	// Skipped is set if some output after Since was dropped before it could be read.
	Skipped bool
	// Outrun is set if the last [Reader.CopyNew] did not reach the end of the log, because the writer dropped that first.
	Outrun bool

	// number and place are the file and the place in it to read next. offset is that of the output there.
	number, place, offset int64
	// partial is, for each stream, how many of its next bytes may be the rest of a character whose start was dropped.
	partial [2]int
	// unfinished is, for each stream, the start of a character.
	unfinished [2][]byte
	// lastStream is the one that was read last, and lastRun how many of its bytes have come since the other's.
	lastStream byte
	lastRun    int
}

// logFile is an open file of a log.
type logFile struct {
	*os.File
	number int64
}

// CopyNew writes what has been logged since the last call.
func (r *Reader) CopyNew(stdout, stderr io.Writer) error {
	files, err := r.open()
	for i, file := range files {
		if err == nil && i == 0 && file.number > max(r.number, 1) {
			err = r.skipTo(file)
		}
		if err == nil && file.number >= r.number {
			err = r.copyFile(file, [2]io.Writer{stdout, stderr})
		}
		file.Close()
	}
	return err
}

// open returns the log's files, oldest first. Even after an error, they must be closed.
func (r *Reader) open() (files []logFile, err error) {
	entries, _ := os.ReadDir(r.Dir)
	var newest int64
	for _, entry := range entries {
		if number, err := strconv.ParseInt(strings.TrimPrefix(entry.Name(), filePrefix), 10, 64); err == nil {
			newest = max(newest, number)
		}
	}
	// A listing can miss a file that is made meanwhile, so the one before the newest is tried in any case.
	for number := max(newest-1, 1); number <= newest; number++ {
		file, err := os.Open(filePath(r.Dir, number))
		if r.Outrun = errors.Is(err, fs.ErrNotExist); err == nil {
			files = append(files, logFile{file, number})
		} else if !r.Outrun {
			return files, err
		}
	}
	return files, nil
}

// skipTo moves past the files that have been dropped. The oldest that is left is full, so each of them held as much as it does.
func (r *Reader) skipTo(oldest logFile) error {
	var counter Reader
	if err := counter.copyFile(oldest, [2]io.Writer{io.Discard, io.Discard}); err != nil {
		return err
	}
	if start := (oldest.number - 1) * counter.offset; start > r.offset {
		r.offset, r.unfinished, r.Skipped = start, [2][]byte{}, r.Skipped || start > r.Since
		if r.Skipped || r.WholeCharacters {
			r.partial = [2]int{utf8.UTFMax - 1, utf8.UTFMax - 1}
		}
	}
	return nil
}

func (r *Reader) copyFile(file logFile, outputs [2]io.Writer) error {
	if file.number != r.number {
		r.number, r.place = file.number, 0
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return r.copyFrames(file, info.Size(), outputs)
}

// copyFrames copies a file's whole frames from the place on.
func (r *Reader) copyFrames(file io.ReaderAt, fileSize int64, outputs [2]io.Writer) error {
	frames := bufio.NewReader(io.NewSectionReader(file, r.place, fileSize-r.place))
	var header [headerSize]byte
	var data []byte
	for r.place+headerSize <= fileSize {
		if _, err := io.ReadFull(frames, header[:]); err != nil {
			return err
		}
		size, stream := int(binary.LittleEndian.Uint32(header[1:])), (header[0]-1)&1
		if r.place+headerSize+int64(size) > fileSize {
			break
		}
		data = slices.Grow(data[:0], size)[:size]
		if _, err := io.ReadFull(frames, data); err != nil {
			return err
		}
		r.place += headerSize + int64(size)
		if wanted := r.take(stream, data); len(wanted) > 0 {
			if _, err := outputs[stream].Write(wanted); err != nil {
				return err
			}
		}
	}
	return nil
}

// take counts a frame's data, and returns what is to be written for it.
func (r *Reader) take(stream byte, frame []byte) []byte {
	data := trimPartialCharacter(frame, &r.partial[stream])
	if r.offset += int64(len(frame) - len(data)); len(data) < len(frame) && r.offset > r.Since {
		r.Skipped = true
	}
	before := min(max(r.Since-r.offset, 0), int64(len(data)))
	if stream != r.lastStream {
		r.lastStream, r.lastRun = stream, 0
	}
	r.offset, r.lastRun = r.offset+int64(len(data)), r.lastRun+len(data)
	if !r.WholeCharacters {
		return data[before:]
	}
	r.finishedPart(stream, data[:before])
	return r.finishedPart(stream, data[before:])
}

// finishedPart returns the characters that data completes, and keeps the start of an unfinished last one.
func (r *Reader) finishedPart(stream byte, data []byte) []byte {
	text := slices.Concat(r.unfinished[stream], data)
	end := len(text)
	for i := max(end-utf8.UTFMax+1, 0); i < end; i++ {
		if !utf8.FullRune(text[i:]) {
			end = i
		}
	}
	r.unfinished[stream] = text[end:]
	return text[:end]
}

// Flush writes the characters that a job which has ended left unfinished.
func (r *Reader) Flush(stdout, stderr io.Writer) (err error) {
	for stream, output := range []io.Writer{stdout, stderr} {
		if rest := r.unfinished[stream]; len(rest) > 0 && r.offset > r.Since && err == nil {
			_, err = output.Write(rest)
		}
		r.unfinished[stream] = nil
	}
	return err
}

// NextOffset returns the Since with which another reader goes on from this one. It is before any unfinished character at the end.
func (r *Reader) NextOffset() int64 {
	next := r.offset - int64(min(len(r.unfinished[r.lastStream]), r.lastRun))
	if r.Outrun {
		return max(next, r.Since)
	}
	return next
}

// trimPartialCharacter drops the continuation bytes at the start of data, as many as left allows.
func trimPartialCharacter(data []byte, left *int) []byte {
	for *left > 0 && len(data) > 0 && !utf8.RuneStart(data[0]) {
		data, *left = data[1:], *left-1
	}
	if len(data) > 0 {
		*left = 0
	}
	return data
}
