package why

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox/broker"
)

// caller is the thread that made a call.
type caller struct{ broker.Notification }

// absolute returns a path that is relative to one of the caller's descriptors as one from its root, or "".
func (c caller) absolute(dir int, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	link := "cwd"
	if dir != unix.AT_FDCWD {
		link = "fd/" + strconv.Itoa(dir)
	}
	start, err := os.Readlink(c.Proc(link))
	if err != nil || !filepath.IsAbs(start) {
		return ""
	}
	return start + "/" + path
}

func (c caller) workdir() string { return filepath.Clean(c.absolute(unix.AT_FDCWD, ".")) }

// commandLine is a process's program and arguments.
type commandLine []string

func (c caller) commandLine() commandLine {
	const maxSize = 64 << 10
	file, err := os.Open(c.Proc("cmdline"))
	if err != nil {
		return nil
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxSize))
	return strings.Split(string(text), "\x00")
}

// names reports whether the arguments spell out a path, which is then no mere probe. In a script, only an absolute one counts.
func (l commandLine) names(path string) bool {
	return slices.Contains(l[min(1, len(l)):], path) || slices.Contains(l.absolutePaths(), path)
}

// removes reports whether the command is rm, for this path.
func (l commandLine) removes(path string) bool {
	return len(l) > 0 && filepath.Base(l[0]) == "rm" && l.names(path)
}

func (l commandLine) absolutePaths() (paths []string) {
	isDelimiter := func(r rune) bool { return strings.ContainsRune(" \t\n\"'`<>|&;,=()", r) }
	for _, arg := range l[min(1, len(l)):] {
		for _, word := range append(strings.FieldsFunc(arg, isDelimiter), arg) {
			if filepath.IsAbs(word) {
				paths = append(paths, filepath.Clean(word))
			}
		}
	}
	return paths
}

// protocolOf returns the kernel's name for the protocol of one of the caller's sockets, such as TCP or UDPv6.
func (c caller) protocolOf(fd int) string {
	var name [32]byte
	_, _ = unix.Getxattr(c.Proc("fd/"+strconv.Itoa(fd)), "system.sockprotoname", name[:])
	return unix.ByteSliceToString(name[:])
}
