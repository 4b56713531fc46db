package changes

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// throughPipe gives work a pipe that leads to out, since work may write from another process.
func throughPipe(out io.Writer, work func(*os.File) error) error {
	from, to, err := os.Pipe()
	if err != nil {
		return err
	}
	copied := make(chan error, 1)
	go func() {
		_, err := io.Copy(out, from)
		from.Close()
		copied <- err
	}()
	err = work(to)
	to.Close()
	if outErr := <-copied; outErr != nil {
		return outErr
	}
	return err
}

// withoutFileName reduces an error to its errno, where the caller has a better name for the file.
func withoutFileName(err error) error {
	if errno, found := errors.AsType[unix.Errno](err); found {
		return errno
	}
	return err
}

// EscapeForTerminal returns a writer that escapes control characters if out is a terminal, and otherwise out itself.
func EscapeForTerminal(out io.Writer) io.Writer {
	fd := -1
	switch file := out.(type) {
	case *os.File:
		fd = int(file.Fd())
	case stdio.File:
		fd = int(file)
	case *stdio.Dialogue:
		return escaper{out}
	}
	if _, err := unix.IoctlGetTermios(fd, unix.TCGETS); err != nil {
		return out
	}
	return escaper{out}
}

// escaper keeps no state, so it also escapes a character that is split between two writes.
type escaper struct{ out io.Writer }

func (e escaper) Write(text []byte) (int, error) {
	if _, err := e.out.Write(appendEscaped(nil, text, "\t\n")); err != nil {
		return 0, err
	}
	return len(text), nil
}

// appendEscaped writes each unprintable character that is not in kept as octal bytes, as git does.
func appendEscaped(to, text []byte, kept string) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		if unicode.IsGraphic(r) && r != utf8.RuneError || r < utf8.RuneSelf && strings.ContainsRune(kept, r) {
			to = append(to, text[:size]...)
		} else {
			for _, b := range text[:size] {
				to = fmt.Appendf(to, `\%03o`, b)
			}
		}
		text = text[size:]
	}
	return to
}

// gitQuote also quotes a name with spaces, which patch(1) could not otherwise find in git's header.
func gitQuote(name string) string {
	escaped := string(appendEscaped(nil, []byte(strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(name)), ""))
	if escaped == name && !strings.Contains(name, " ") {
		return name
	}
	return `"` + escaped + `"`
}
