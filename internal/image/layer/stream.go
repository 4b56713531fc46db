package layer

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"

	"github.com/docker/go-units"
	"github.com/klauspost/compress/zstd"
)

// LimitVariable is the environment variable that sets the limit on a layer's size.
const LimitVariable = "LOCKRUN_MAX_LAYER_SIZE"

// maxWindow bounds the memory that a compressed stream can ask for.
const maxWindow = 512 << 20

// TooLarge is the error for a layer past this limit.
type TooLarge int64

func (limit TooLarge) Error() string {
	return fmt.Sprintf("it is past the size limit of %s (%s sets it)", units.BytesSize(float64(limit)), LimitVariable)
}

// Counter counts what is read through it, and fails with [TooLarge] past Limit.
type Counter struct {
	From         io.Reader
	Count, Limit int64
}

func (c *Counter) Read(buffer []byte) (int, error) {
	n, err := c.From.Read(buffer)
	if c.Count += int64(n); c.Count > c.Limit {
		return 0, TooLarge(c.Limit)
	}
	return n, err
}

// Compression names the format of a stream that starts with these 10 bytes, or is "" for none.
func Compression(start []byte) string {
	has := func(magic string) bool { return bytes.HasPrefix(start, []byte(magic)) }
	switch {
	case has("\x1f\x8b\x08"):
		return "gzip"
	case has("\x28\xb5\x2f\xfd"), len(start) > 3 && start[0]&0xf0 == 0x50 && string(start[1:4]) == "\x2a\x4d\x18":
		return "zstd"
	case has("BZh") && bytes.HasSuffix(start, []byte("1AY&SY")):
		return "bzip2"
	case has("\xfd7zXZ\x00"):
		return "xz"
	}
	return ""
}

// Decompress detects the format from a stream's first bytes, since media types are often wrong.
func Decompress(stream io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(stream, 128<<10)
	start, err := buffered.Peek(10)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	switch Compression(start) {
	case "gzip":
		return gzip.NewReader(buffered)
	case "zstd":
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case "bzip2":
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	case "xz":
		return startXZ(buffered)
	}
	return io.NopCloser(buffered), nil
}

// xzReader runs the host's xz, as Docker does: the format is too rare to justify a library, which would slow every start.
type xzReader struct {
	cmd    *exec.Cmd
	output io.Reader
	stderr strings.Builder
	end    error
}

func startXZ(stream io.Reader) (io.ReadCloser, error) {
	x := &xzReader{cmd: exec.Command("xz", "--decompress", "--stdout", fmt.Sprint("--memlimit=", maxWindow))}
	x.cmd.Stdin, x.cmd.Stderr = stream, &x.stderr
	var err error
	if x.output, err = x.cmd.StdoutPipe(); err == nil {
		err = x.cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("it is compressed with xz (package xz-utils): %w", err)
	}
	return x, nil
}

func (x *xzReader) Read(buffer []byte) (n int, err error) {
	if x.end != nil {
		return 0, x.end
	}
	if n, x.end = x.output.Read(buffer); x.end != nil {
		if err := x.cmd.Wait(); err != nil {
			x.end = fmt.Errorf("%s: %w", strings.TrimSpace(x.stderr.String()), err)
		}
	}
	return n, x.end
}

func (x *xzReader) Close() error {
	_ = x.cmd.Process.Kill()
	_ = x.cmd.Wait()
	return nil
}
