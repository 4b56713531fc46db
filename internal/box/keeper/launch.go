package keeper

import (
	"cmp"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// commandFor returns the command that a request describes, with the box's limits where it sets none.
func (k *keeper) commandFor(request protocol.Command, events event.Sink) sandbox.Command {
	return sandbox.Command{
		Args: request.Args, Env: request.Env, Workdir: request.Workdir, User: request.User, Terminal: request.Terminal, Named: request.Named,
		Timeout: cmp.Or(request.Timeout, k.currentPolicy().Timeout), CPUTime: cmp.Or(request.CPUTime, k.currentPolicy().CPUTime), Why: request.Why, Events: events,
	}
}

// pipeOptions says which pipes a command gets, unless it has a terminal.
type pipeOptions struct {
	input bool
	// outputs is how many it gets from descriptor 1 on. A single one is both stdout and stderr.
	outputs int
	// watch, if set, is given the keeper's ends of the outputs before the command starts.
	watch func(outputs []int) error
}

// process is a running command, with the keeper's ends of its streams. Those do not block.
type process struct {
	*sandbox.Running
	// input is -1 if there is none. A command with a terminal has none, and the pty's master is its one output.
	input   int
	outputs []int
}

// commandError is the failure to start of a command that is itself to blame, such as a program that does not exist.
type commandError struct{ outcome result.Result }

func (e commandError) Error() string { return *cmp.Or(e.outcome.Error, &e.outcome.Explanation) }

// launch starts a command in the sandbox.
func (k *keeper) launch(command sandbox.Command, pipes pipeOptions) (_ *process, err error) {
	if len(command.Args) == 0 {
		return nil, protocol.ErrMalformed
	}
	ours, theirs := []int{-1}, []int{-1, -1, -1}
	defer func() {
		if stdio.CloseAll(theirs...); err != nil {
			stdio.CloseAll(ours...)
		}
	}()
	if !command.Terminal {
		if ours, theirs, err = openPipes(pipes); err != nil {
			return nil, fmt.Errorf("make the command's streams: %w", err)
		}
		if pipes.watch != nil {
			if err := pipes.watch(ours[1:]); err != nil {
				return nil, err
			}
		}
	}
	if command.Files = theirs; len(theirs) == 2 {
		command.Files = append(command.Files, theirs[1])
	}
	done, err := k.life.admit()
	if err != nil {
		return nil, err
	}
	defer done()
	running, failure := k.sandbox.Start(command)
	if failure != nil {
		return nil, commandError{*failure}
	}
	if command.Terminal {
		_ = unix.SetNonblock(running.Master, true)
		ours = append(ours, running.Master)
	}
	return &process{running, ours[0], ours[1:]}, nil
}

// openPipes returns the keeper's ends and the command's, by the command's descriptor numbers. Even after an error, they must be closed.
func openPipes(pipes pipeOptions) (ours, theirs []int, err error) {
	ours, theirs = []int{-1}, []int{-1}
	if pipes.input {
		theirs[0], ours[0], err = stdio.Pipe()
	}
	for err == nil && len(ours) <= pipes.outputs {
		var read, write int
		read, write, err = stdio.Pipe()
		ours, theirs = append(ours, read), append(theirs, write)
	}
	for _, fd := range ours {
		if fd >= 0 {
			_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK)
		}
	}
	return ours, theirs, err
}

// discard reads each output to its end, so that a process in the background never blocks on it or dies of SIGPIPE.
func discard(outputs ...int) {
	for _, fd := range outputs {
		file := os.NewFile(uintptr(fd), "output")
		go func() {
			defer file.Close()
			_, _ = io.Copy(io.Discard, file)
		}()
	}
}
