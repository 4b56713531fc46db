package mcpserver

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	lockrun "github.com/lockrun/lockrun/clients/go"
)

// TaskFlag starts the copy of this program that runs [RunTask].
const TaskFlag = "--box-task"

// detachedCopy returns a command that starts this program in a session of its own, since clients kill the server's whole process group.
func detachedCopy(args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Args[0], cmd.Stderr = program, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// task is a verb that must not be cut short. An apply would leave the host's directory half written, and the others
// would leave files that outlast the box. It travels as a gob, which keeps the exact bytes of a path.
type task struct {
	Box  string
	Verb taskVerb
	Tag  string
	Only []string
}

type taskVerb int

const (
	verbSnapshot taskVerb = iota
	verbDeleteSnapshot
	verbRollback
	verbApply
)

type taskOutcome struct {
	Applied []lockrun.Change
	Failure string
}

// runDetached does a task in a process that neither a cancel nor the server's end stops. The box's removal waits for the box's lock, and so for the task.
func (s *session) runDetached(t task) (applied []lockrun.Change, err error) {
	t.Box = s.box.Name()
	var request bytes.Buffer
	if err := gob.NewEncoder(&request).Encode(t); err != nil {
		return nil, err
	}
	cmd := detachedCopy(TaskFlag)
	cmd.Stdin = &request
	var outcome taskOutcome
	answer, err := cmd.Output()
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(answer)).Decode(&outcome)
	}
	if err != nil {
		return nil, fmt.Errorf("the process that was to change the box failed: %w", err)
	} else if outcome.Failure != "" {
		return nil, errors.New(outcome.Failure)
	}
	return outcome.Applied, nil
}

// RunTask reads a task from stdin, does it, and writes the outcome to stdout.
func RunTask() error {
	var t task
	if err := gob.NewDecoder(os.Stdin).Decode(&t); err != nil {
		return fmt.Errorf("%s: read the task: %w", program, err)
	}
	applied, err := t.run(context.Background())
	outcome := taskOutcome{Applied: applied}
	if err != nil {
		outcome.Failure = err.Error()
	}
	_ = gob.NewEncoder(os.Stdout).Encode(outcome) // the server may have gone
	return nil
}

func (t task) run(ctx context.Context) (applied []lockrun.Change, err error) {
	client := newClient(io.Discard)
	defer client.Close()
	box, err := client.AttachBox(ctx, t.Box)
	if err != nil {
		return nil, err
	}
	switch t.Verb {
	case verbSnapshot:
		err = box.Snapshot(ctx, t.Tag)
	case verbDeleteSnapshot:
		err = box.DeleteSnapshot(ctx, t.Tag)
	case verbRollback:
		err = box.Rollback(ctx, t.Tag)
	case verbApply:
		applied, err = box.Apply(ctx, &lockrun.ApplyOptions{Only: t.Only})
	}
	return applied, err
}
