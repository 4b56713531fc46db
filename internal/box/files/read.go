package files

import (
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// maxPseudoFile is the most that is read from a file of /proc or /sys, which has no size and may have no end.
const maxPseudoFile = 64 << 20

// Read copies a file to out. What is appended to it meanwhile is left out.
func (f *FS) Read(path string, out io.Writer) (err error) {
	defer addVerb(&err, "read")
	f.setSubject(path)
	source, err := f.lookup(unix.AT_FDCWD, path, followLink|forReading)
	if err != nil {
		return err
	}
	defer source.close()
	switch {
	case source.isHidden:
		return f.errorHere(errHidden)
	case source.IsDir():
		return f.errorHere(unix.EISDIR)
	case !source.IsRegular():
		return f.errorHere(errNotRegular)
	case source.isPseudoFile():
		return f.readByExecutor(source, out)
	}
	if _, err := io.CopyN(out, source.file, source.Size); err != nil && !errors.Is(err, io.EOF) {
		return f.errorHere(err)
	}
	return nil
}

// readByExecutor has the executor read a file.
func (f *FS) readByExecutor(source openFile, out io.Writer) error {
	chunk := make([]byte, 64<<10)
	for total, size := 0, 0; total < maxPseudoFile; total += size {
		fd, buffer := f.plan.Lend(int(source.file.Fd())), f.plan.Bytes(chunk)
		f.call(unix.SYS_READ, fd, buffer, len(chunk))
		f.callIgnoringError(unix.SYS_CLOSE, fd)
		f.plan.FetchValue(f.status, &size)
		f.plan.Fetch(buffer, len(chunk), func(data []byte) { chunk = data })
		if err := f.run(); err != nil || size == 0 {
			return err
		}
		if _, err := out.Write(chunk[:size]); err != nil {
			return f.errorHere(err)
		}
	}
	return f.errorHere(fmt.Errorf("longer than the limit of %d MiB for the kernel's files", maxPseudoFile>>20))
}
