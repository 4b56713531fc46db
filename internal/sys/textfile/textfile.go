// Package textfile reads small text files: configuration files, and files in /proc and /sys.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// Read returns a file's text as UTF-8 without a byte order mark. A file over limit bytes is an error.
func Read(path string, limit int64) ([]byte, error) {
	file, err := procfd.OpenFile(path, os.O_RDONLY, 0)
	if err != nil {
		return nil, Plain(err)
	}
	defer file.Close()
	return ReadOpen(file, limit)
}

// ReadOpen is [Read] for a file that is open, such as stdin.
func ReadOpen(file *os.File, limit int64) ([]byte, error) {
	buffer := bytes.NewBuffer(make([]byte, 0, 16<<10))
	if _, err := buffer.ReadFrom(io.LimitReader(file, limit+1)); err != nil {
		return nil, Plain(err)
	}
	if int64(buffer.Len()) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d KiB", file.Name(), limit>>10)
	}
	return Decode(buffer.Bytes()), nil
}

// Plain rewords a file error as "PATH: cause", without the system call's name.
func Plain(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s: %w", pathErr.Path, pathErr.Err)
	}
	return err
}

// Decode removes a byte order mark, and converts UTF-16 that has one to UTF-8. Other text stays as it is.
func Decode(text []byte) []byte {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), text) // bad UTF-16 gives U+FFFD, not an error
	return decoded
}
