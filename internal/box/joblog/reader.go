package joblog

import (
	"bufio"
	"encoding/binary"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Reader reads a log that may be growing.
type Reader struct {
	Dir string
	// Skipped is set if some output was dropped before it could be read.
	Skipped bool

	// number and offset are the file and the place to read next.
	number, offset int64
	// partial is, for each stream, how many of its next bytes may be the rest of a character whose start was dropped.
	partial [2]int
}

// CopyNew writes what has been logged since the last call.
func (r *Reader) CopyNew(stdout, stderr io.Writer) error {
	entries, _ := os.ReadDir(r.Dir)
	var numbers []int64
	for _, entry := range entries {
		if number, err := strconv.ParseInt(strings.TrimPrefix(entry.Name(), filePrefix), 10, 64); err == nil && number >= r.number {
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
		file, err := os.Open(filePath(r.Dir, number))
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

func (r *Reader) skip() { r.Skipped, r.partial = true, [2]int{utf8.UTFMax - 1, utf8.UTFMax - 1} }

// copyFrames copies a file's whole frames from the offset on.
func (r *Reader) copyFrames(file io.ReaderAt, fileSize int64, outputs [2]io.Writer) error {
	frames := bufio.NewReader(io.NewSectionReader(file, r.offset, fileSize-r.offset))
	var header [headerSize]byte
	var data []byte
	for r.offset+headerSize <= fileSize {
		if _, err := io.ReadFull(frames, header[:]); err != nil {
			return err
		}
		size, stream := int(binary.LittleEndian.Uint32(header[1:])), (header[0]-1)&1
		if r.offset+headerSize+int64(size) > fileSize {
			break
		}
		data = slices.Grow(data[:0], size)[:size]
		if _, err := io.ReadFull(frames, data); err != nil {
			return err
		}
		r.offset += headerSize + int64(size)
		if _, err := outputs[stream].Write(trimPartialCharacter(data, &r.partial[stream])); err != nil {
			return err
		}
	}
	return nil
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
