package sandbox

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

func outsideHint(path string) string {
	return fmt.Sprintf("%s is outside the shared paths; share it with -r (--read) %[1]s", path)
}

func (s *sandbox) unsharedCwdHint() string {
	return fmt.Sprintf("the working directory %s holds too much to share by default; share a file with -r FILE, or a directory with -w DIR",
		s.view.UnsharedCwd)
}

// unshared returns the host's file that a word names, if the sandbox does not show it, or "".
func (s *sandbox) unshared(word string) string {
	if s.root != nil || word == "" || s.store.lasting && !filepath.IsAbs(word) {
		return ""
	}
	// These name the command's own descriptors, which are not this process's.
	if view.Within(word, "/dev/fd") || view.Within(word, "/proc/self") || strings.HasPrefix(word, "/dev/std") {
		return ""
	}
	path, err := filepath.Abs(word)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil || s.view.Accounts(path) {
		return ""
	}
	return path
}

// unsharedProgram returns what to share for a program: its whole installation, if it is in one.
func (s *sandbox) unsharedProgram(path string) string {
	if s.unshared(filepath.Dir(path)) != "" && view.Installation(path) != "" {
		return view.Installation(path)
	}
	real := s.unshared(path)
	return cmp.Or(view.Installation(real), real)
}

// explainProgram gives the exit status and the message for a program that cannot be run.
func (s *sandbox) explainProgram(e *engine.ProgramError) (int, string) {
	switch {
	case e.Found && e.Errno == unix.ENOENT:
		message := e.Name + ": its interpreter was not found"
		if s.root != nil || s.store.lasting { // the file is not the host's
			return ExitNotFound, message
		}
		if interpreter := interpreterOf(e.Name); s.unsharedProgram(interpreter) != "" {
			message += ": " + outsideHint(s.unsharedProgram(interpreter))
		} else if interpreter != "" {
			message += ": " + interpreter
		}
		return ExitNotFound, message
	case e.Errno == unix.ENOEXEC:
		return ExitNotExecutable, e.Name + ": not a program for this machine, nor a script with a #! line"
	case e.Found:
		return ExitNotExecutable, fmt.Sprintf("%s: cannot be executed: %v", e.Name, e.Errno)
	}
	if onHost, err := exec.LookPath(e.Name); err == nil && s.unsharedProgram(onHost) != "" {
		return ExitNotFound, e.Name + ": not found: " + outsideHint(s.unsharedProgram(onHost))
	}
	return ExitNotFound, e.Name + ": command not found"
}

// interpreterOf returns the program in a script's #! line, or "".
func interpreterOf(script string) string {
	file, err := os.OpenFile(script, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, 256))
	line, _, _ := bytes.Cut(head, []byte("\n"))
	rest, isScript := strings.CutPrefix(string(line), "#!")
	if !isScript {
		return ""
	}
	interpreter, _, _ := strings.Cut(strings.TrimLeft(rest, " \t"), " ")
	return interpreter
}
