package keeper

import (
	"io"
	"os"
	"time"

	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// lastReportsLimit is how long the reports of a process that has ended can be read. Its forks may hold the pipe open.
const lastReportsLimit = 200 * time.Millisecond

// lastingProcess serves one caller after another: it is the persistent shell, or the interpreter.
// It reads its work on stdin, and reports on descriptor 3.
type lastingProcess struct {
	*sandbox.Running
	input   *os.File
	outputs [2]lastingOutput
	// ended is closed once outcome is set.
	ended   chan struct{}
	outcome result.Result
}

// lastingOutput is its stdout or stderr. During a caller's turn that caller reads it. Between turns the keeper
// does, and discards what processes in the background write.
type lastingOutput struct {
	fd   int
	file *os.File
	// stopped is closed once the keeper no longer reads.
	stopped chan struct{}
}

// launchLasting starts the process. The caller reads the reports until that fails, and then closes them.
func (k *keeper) launchLasting(command sandbox.Command) (p *lastingProcess, reports *os.File, err error) {
	command.IsShell = true
	running, err := k.launch(command, pipeOptions{input: true, outputs: 3})
	if err != nil {
		return nil, nil, err
	}
	p = &lastingProcess{Running: running.Running, input: os.NewFile(uintptr(running.input), "input"), ended: make(chan struct{})}
	for i, fd := range running.outputs[:2] {
		p.outputs[i] = lastingOutput{fd: fd, file: os.NewFile(uintptr(fd), "output")}
	}
	reports = os.NewFile(uintptr(running.outputs[2]), "reports")
	go func() {
		defer close(p.ended)
		p.outcome = running.Wait()
		_ = reports.SetReadDeadline(time.Now().Add(lastReportsLimit)) // it may be closed already
		p.input.Close()
	}()
	return p, reports, nil
}

// mustBeReplaced reports whether the process has ended, or had to be killed because it cannot run the next command.
func (p *lastingProcess) mustBeReplaced(next sandbox.Command) bool {
	select {
	case <-p.ended:
		return true
	default:
		return !p.IsAlive() || p.RetireIfOutdated(next)
	}
}

func (p *lastingProcess) startDiscarding() {
	for i := range p.outputs {
		output := &p.outputs[i]
		output.stopped = make(chan struct{})
		_ = output.file.SetReadDeadline(time.Time{})
		go func() {
			defer close(output.stopped)
			_, _ = io.Copy(io.Discard, output.file)
		}()
	}
}

func (p *lastingProcess) stopDiscarding() {
	for _, output := range p.outputs {
		_ = output.file.SetReadDeadline(time.Unix(1, 0))
		<-output.stopped
	}
}

// release closes the outputs of a process that has ended, and discards whatever the processes that it left still write.
func (p *lastingProcess) release() {
	for _, output := range p.outputs {
		if fd := stdio.Duplicate(output.fd); fd >= 0 {
			discard(fd)
		}
		output.file.Close()
	}
}
