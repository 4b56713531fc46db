package testbed

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Lockrun returns a command that runs lockrun with a LOCKRUN_HOME that only the tests use.
func Lockrun(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Binary(t), args...)
	cmd.Env = append(os.Environ(), "LOCKRUN_HOME="+filepath.Join(SharedDir(t), "data"))
	return cmd
}

// Outcome is how a command ended.
type Outcome struct {
	Args           []string
	Stdout, Stderr string
	// Code is the exit status, or minus the number of the signal that killed the command.
	Code int
}

func (o Outcome) String() string {
	return fmt.Sprintf("%.600q\nstatus: %d\nstdout: %.2000q\nstderr: %.2000q", o.Args, o.Code, o.Stdout, o.Stderr)
}

// Process is a command that has been started.
type Process struct {
	Cmd *exec.Cmd

	t              testing.TB
	stdout, stderr lockedBuffer
	done           chan struct{}
	err            error
}

// Run runs a command to its end, as [Start] and [Process.Wait] do.
func Run(t testing.TB, cmd *exec.Cmd) Outcome {
	t.Helper()
	return Start(t, cmd).Wait()
}

// Start starts a command, and collects stdout and stderr unless they are already set. The command is
// killed if it outlasts the test.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, t: t, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.WaitDelay = Patience / 4
	Must(t, cmd.Start())
	go func() {
		defer close(p.done)
		p.err = cmd.Wait()
	}()
	t.Cleanup(p.kill)
	return p
}

func (p *Process) kill() {
	_ = p.Cmd.Process.Kill()
	<-p.done
}

// Wait returns how the command ended. It ends the test if that takes longer than [Patience], or if
// a process that the command left behind still has its output open.
func (p *Process) Wait() Outcome {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.kill()
		p.t.Fatalf("still running after %v: %v", Patience, p.outcome())
	}
	if _, exited := errors.AsType[*exec.ExitError](p.err); p.err != nil && !exited {
		p.t.Fatalf("%v: %v", p.err, p.outcome())
	}
	return p.outcome()
}

func (p *Process) outcome() Outcome {
	state := p.Cmd.ProcessState // it is nil if the wait itself failed
	code := state.ExitCode()
	if state != nil && !state.Exited() {
		code = -int(state.Sys().(syscall.WaitStatus).Signal())
	}
	return Outcome{Args: p.Cmd.Args, Stdout: p.stdout.String(), Stderr: p.stderr.String(), Code: code}
}

// Exited reports whether the command has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Await waits until the command has written text to stdout.
func (p *Process) Await(text string) {
	p.t.Helper()
	written := func() bool { return strings.Contains(p.stdout.String(), text) }
	if eventually(func() bool { return written() || p.Exited() }); !written() {
		p.kill()
		p.t.Fatalf("never wrote %q: %v", text, p.outcome())
	}
}

// Signal sends the command a signal.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	Must(p.t, p.Cmd.Process.Signal(signal))
}

// lockedBuffer is a buffer that can be read while it is written.
type lockedBuffer struct {
	mutex  sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.buffer.String()
}
