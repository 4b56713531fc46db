package serve

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// The variables that name the descriptors for lockrun's messages and for the order of the output.
const (
	MessageVariable = "LOCKRUN_MESSAGE_FD"
	OrderVariable   = "LOCKRUN_ORDER_FD"
)

// answer runs a call, and sends all that comes of it.
func (s *server) answer(c *call) {
	r, err := s.startRelay(c)
	status := 0
	if err == nil {
		status, err = s.run(c, r.theirs)
	}
	r.finish()
	s.replies.add(kindOutcome, r.outcome(c, status, err).encode())
	s.flush()
}

// run returns a command line's exit status. fds has a descriptor, or -1, for each stream.
func (s *server) run(c *call, fds [streamCount]int) (int, error) {
	if err := cmp.Or(s.parent.check(), c.check()); err != nil {
		return 0, err
	}
	if err := enter(c.dir); err != nil {
		return 0, fmt.Errorf("enter the working directory %q: %w", c.dir, err)
	}
	setEnvironment(c.env)
	if fds[streamStdin] < 0 {
		fds[streamStdin] = s.null
	}
	s.program.Prepare(c.args)
	if !s.program.RunsInProcess(c.args) {
		return s.runChild(c, fds)
	}
	s.setStandardStreams(fds[:streamMessages]...)
	defer s.setStandardStreams(s.null, s.null, s.null)
	return s.program.Main(c.argsWithResult(fds[streamResult]), stdio.File(fds[streamMessages]), stdio.File(max(fds[streamOrder], 0))), nil
}

// runChild starts a new lockrun, whose descriptors have the streams' numbers.
func (s *server) runChild(c *call, fds [streamCount]int) (int, error) {
	env := append(os.Environ(), fmt.Sprint(MessageVariable, "=", streamMessages))
	if c.Ordered {
		env = append(env, fmt.Sprint(OrderVariable, "=", streamOrder))
	}
	var files []uintptr
	for _, fd := range fds {
		files = append(files, uintptr(fd)) // -1 leaves that number closed
	}
	s.parent.adoptUmask()
	pid, err := syscall.ForkExec("/proc/self/exe", append(os.Args[:1:1], c.argsWithResult(streamResult)...), &syscall.ProcAttr{
		Env: env, Files: files, Sys: &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL},
	})
	if errors.Is(err, unix.E2BIG) {
		return 0, errors.New("the arguments are too long for Linux; pass large text as input")
	} else if err != nil {
		return 0, fmt.Errorf("start lockrun: %w", err)
	}
	child, _ := os.FindProcess(pid) // it cannot fail on Linux
	s.child.Store(child)
	defer s.child.Store(nil)
	state, err := child.Wait()
	if err == nil && !state.Exited() {
		return killedBy(state.Sys().(syscall.WaitStatus).Signal())
	}
	return state.ExitCode(), err
}

func killedBy(number unix.Signal) (int, error) {
	return 128 + int(number), fmt.Errorf("lockrun was killed by signal %d", number)
}

// enter goes to a deleted directory if it cannot go to dir. In any other, a relative path would name the wrong file.
func enter(dir string) error {
	if strings.HasPrefix(dir, "/") && unix.Chdir(dir) == nil {
		return nil
	}
	nowhere, err := os.MkdirTemp("", "lockrun-")
	if err != nil {
		return err
	}
	defer os.Remove(nowhere)
	return unix.Chdir(nowhere)
}

func setEnvironment(env []string) {
	if slices.Equal(env, os.Environ()) {
		return
	}
	os.Clearenv()
	for _, variable := range env {
		if name, value, _ := strings.Cut(variable, "="); name != MessageVariable && name != OrderVariable {
			_ = os.Setenv(name, value) // one without a name means nothing
		}
	}
}
