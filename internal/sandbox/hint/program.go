package hint

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// ForProgram returns the exit status and the explanation for a program that cannot be run.
func (c Command) ForProgram(e *engine.ProgramError) (exitCode int, why event.Event) {
	switch {
	case e.Found && e.Errno == unix.ENOENT:
		missing := event.InterpreterNotFound{Name: e.Name}
		if c.Sandbox.Root == nil && !c.Sandbox.IsBox { // otherwise the host's file of that name is another
			missing.Interpreter = interpreterOf(e.Name)
			missing.ToShare = c.toShareFor(missing.Interpreter)
		}
		return result.ExitNotFound, missing
	case e.Found || e.Errno == unix.ENOEXEC:
		return result.ExitNotExecutable, event.ProgramNotExecutable{Name: e.Name, Errno: e.Errno}
	}
	missing := event.ProgramNotFound{Name: e.Name}
	if onHost, err := exec.LookPath(e.Name); err == nil {
		missing.ToShare = c.toShareFor(onHost)
	}
	return result.ExitNotFound, missing
}

// toShareFor returns what to share for a program of the host's: its whole installation, if it is in one.
func (c Command) toShareFor(path string) string {
	if c.unshared(filepath.Dir(path)) != "" && view.Installation(path) != "" {
		return view.Installation(path)
	}
	real := c.unshared(path)
	return cmp.Or(view.Installation(real), real)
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
