package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/stdio"
	"github.com/lockrun/lockrun/internal/view"
)

// hint says which option to change when a failure was likely the sandbox's doing, or returns "".
func (s *sandbox) hint(ended ending) string {
	p := s.policy
	switch {
	case ended.timedOut:
		return fmt.Sprintf("timed out after %v; allow more with -t (--timeout)", p.Timeout)
	case ended.outOfCPUTime:
		return fmt.Sprintf("used up %v of CPU time; allow more with --cpu-time", p.CPUTime)
	case ended.outOfMemory && p.Memory > 0 && !ended.byOuterLimit:
		return fmt.Sprintf("out of memory under a limit of %s; allow more with -m (--memory)", policy.FormatSize(p.Memory))
	case ended.outOfMemory:
		return "out of memory: the host, or a limit on lockrun's caller, had no more"
	case ended.outOfPids && s.limits.pids < p.Pids:
		return fmt.Sprintf("reached the cap of %d processes and threads, which is what a limit on lockrun's caller leaves", s.limits.pids)
	case ended.outOfPids:
		return fmt.Sprintf("reached the cap of %d processes and threads; allow more with --pids", p.Pids)
	case ended.outOfDisk:
		return fmt.Sprintf("filled the %s of private space; allow more with --disk", policy.FormatSize(p.Disk))
	case ended.status.Signal() == unix.SIGSYS && p.Seccomp != "":
		return "killed for a system call; allow it in the --seccomp profile"
	case ended.status.Signaled():
		return ""
	}
	for _, arg := range s.command[min(1, len(s.command)):] {
		// A working directory that holds HOME has had its line already.
		if path := s.unshared(arg); path != "" && (!s.view.CwdHoldsHome || !view.Within(path, s.view.UnsharedCwd)) {
			return outsideHint(path)
		}
	}
	if s.view.UnsharedCwd != "" && !s.view.CwdHoldsHome && ended.status.ExitStatus() >= ExitNotExecutable && ended.status.ExitStatus() <= ExitNotFound {
		return s.unsharedCwdHint()
	}
	return ""
}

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
	path, err := filepath.Abs(word)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil || s.view.Accounts(path) {
		return ""
	}
	return path
}

// explainProgram gives the exit status and the message for a program that cannot be run.
func (s *sandbox) explainProgram(e *engine.ProgramError) (int, string) {
	switch {
	case e.Found && e.Errno == unix.ENOENT:
		message := e.Name + ": its interpreter was not found"
		if s.root != nil || s.store.lasting { // the file is not the host's
			return ExitNotFound, message
		}
		if interpreter := interpreterOf(e.Name); s.unshared(interpreter) != "" {
			message += ": " + outsideHint(s.unshared(interpreter))
		} else if interpreter != "" {
			message += ": " + interpreter
		}
		return ExitNotFound, message
	case e.Errno == unix.ENOEXEC:
		return ExitNotExecutable, e.Name + ": not a program for this machine, nor a script with a #! line"
	case e.Found:
		return ExitNotExecutable, fmt.Sprintf("%s: cannot be executed: %v", e.Name, e.Errno)
	}
	if onHost, err := exec.LookPath(e.Name); err == nil && s.unshared(onHost) != "" {
		return ExitNotFound, e.Name + ": not found: " + outsideHint(s.unshared(onHost))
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

// explainSetup adds the fix to a failure of the engine, where one is known.
func explainSetup(err error) error {
	step, ok := errors.AsType[*nsexec.StepError](err)
	switch {
	case !ok:
		return err
	case strings.HasPrefix(step.Doing, "mount an overlay"):
		return fmt.Errorf("%w (this needs overlayfs; for --cow, --isolation landlock works on a copy instead)", err)
	case step.Errno == unix.EROFS:
		return fmt.Errorf("%w (inside a read-only path, the place to share at must exist)", err)
	}
	return err
}

func (s *sandbox) reportOutput(streams *stdio.Streams) {
	stdout, stderr := streams.Dropped()
	if stdout+stderr == 0 {
		return
	}
	s.result.SetTruncated(true)
	s.say(Truncation(s.policy.MaxOutput, stdout, stderr))
}

// Truncation tells the user how many bytes a cap cut from each stream.
func Truncation(limit, stdout, stderr int64) string {
	return fmt.Sprintf("output truncated to %s a stream: cut %d bytes from the middle of stdout and %d from stderr; keep more with --max-output",
		policy.FormatSize(limit), stdout, stderr)
}
