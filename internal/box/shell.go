package box

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox"
)

const (
	maxShellState   = 4 << 20
	shellStartLimit = 30 * time.Second
)

// shell is a box's lasting shell, which runs one script at a time.
type shell struct {
	mutex   sync.Mutex
	process *shellProcess
	// state is from the last script that left the shell running.
	state string
	// lastStatus is the last script's.
	lastStatus int
}

type shellProcess struct {
	*sandbox.Running
	dialect dialect
	input   *os.File
	outputs [2]idleOutput
	reports chan shellReport
	ended   chan struct{}
}

type shellReport struct {
	status int
	state  string
}

func (k *keeper) startShell() (*shellProcess, error) {
	running, ends, failure, err := k.launch(sandbox.Command{Args: []string{"/bin/sh", "-c", shellLauncher}, Resident: true}, true, 3)
	if failure != nil {
		err = fmt.Errorf("start the box's shell: %s", *failure.Error)
	}
	if err != nil {
		return nil, err
	}
	p := &shellProcess{Running: running, input: os.NewFile(uintptr(ends[0]), "shell"), reports: make(chan shellReport, 1), ended: make(chan struct{})}
	for i := range p.outputs {
		p.outputs[i] = idleOutput{fd: ends[1+i], file: os.NewFile(uintptr(ends[1+i]), "shell")}
	}
	reports := os.NewFile(uintptr(ends[3]), "shell")
	go p.readReports(bufio.NewReader(reports))
	go func() {
		defer close(p.ended)
		running.Wait()
		reports.Close()
		p.input.Close()
	}()
	defer time.AfterFunc(shellStartLimit, running.Kill).Stop()
	p.dialect = posixShell{}
	if isBash, _ := p.send(askIfBash); isBash.status == 1 {
		p.dialect = bash{}
	}
	if _, alive := p.send(p.dialect.start(k.shell.state)); !alive {
		k.shell.state = "" // it may be to blame
		p.release()
		return nil, errors.New("the box's shell ended as it started")
	}
	p.rest()
	return p, nil
}

func (p *shellProcess) readReports(from *bufio.Reader) {
	var text []byte
	for {
		part, err := from.ReadSlice(0)
		if len(text) <= maxShellState {
			text = append(text, part...)
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		} else if err != nil {
			return
		}
		line, state, _ := bytes.Cut(text, []byte("\n"))
		report := shellReport{}
		report.status, _ = strconv.Atoi(string(line))
		if len(text) <= maxShellState {
			report.state = strings.TrimSuffix(string(state), "\x00")
		}
		select {
		case p.reports <- report:
		default: // no script asked for it
		}
		text = nil
	}
}

// send runs lines in the shell, and returns its report unless it ends first.
func (p *shellProcess) send(lines string) (report shellReport, alive bool) {
	go func() { _, _ = p.input.WriteString(lines) }()
	select {
	case report := <-p.reports:
		return report, true
	case <-p.ended:
		return report, false
	}
}

func (p *shellProcess) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

func (k *keeper) runScript(caller *conn, request message) (fields, error) {
	k.shell.mutex.Lock()
	defer k.shell.mutex.Unlock()
	if caller.isReadable(0) { // it gave up while it waited its turn
		return nil, errHungUp
	}
	k.count(&k.commands, 1)
	script, command := request.get("script"), k.commandIn(request, caller.say)
	command.Args = []string{"sh", "-c", script} // for the hint after a failure
	p, span, err := k.beginScript(command)
	if err != nil {
		k.count(&k.commands, -1)
		return nil, err
	}
	outputs := []int{p.outputs[0].fd, p.outputs[1].fd}
	_ = letWatch(caller, request, outputs) // follow notices a caller that is gone
	k.sendStarted(caller, outputs)
	// A shell acts on a signal only once its command has ended, so each one ends the script.
	var signalled atomic.Int32
	gone := k.follow(caller, span, func(signal unix.Signal) {
		signalled.Store(int32(signal))
		span.Kill()
	})
	if hasNoCommand(script) { // it succeeds, and does not repeat the last script's failure
		k.shell.lastStatus = 0
	}
	report, alive := p.send(p.dialect.run(script, k.shell.lastStatus, k.merges(request)))
	status := unix.WaitStatus(report.status & 0xff << 8)
	if !alive {
		status = p.Status
	} else if report.state != "" {
		k.shell.state = report.state
	}
	if signal := signalled.Load(); signal > 0 && signal < 0x7f {
		status = unix.WaitStatus(signal)
	}
	result := span.Finish(status)
	k.shell.lastStatus = result.ExitCode
	k.report(caller, request, result)
	<-gone // it has read the script's output
	if span.WasKilled() {
		<-p.ended
	}
	p.rest()
	return nil, nil
}

func hasNoCommand(script string) bool {
	for line := range strings.Lines(script) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			return false
		}
	}
	return true
}

// beginScript starts a shell if the last one has ended.
func (k *keeper) beginScript(command sandbox.Command) (p *shellProcess, span *sandbox.Execution, err error) {
	_, entered, err := k.enter()
	if err != nil {
		return nil, nil, err
	}
	entered()
	if p = k.shell.process; p != nil && (p.hasEnded() || !p.IsAlive() || p.RetireIfOutdated()) {
		<-p.ended
		p.wake()
		p.release()
		k.shell.process = nil
	}
	if k.shell.process == nil {
		if k.shell.process, err = k.startShell(); err != nil {
			return nil, nil, err
		}
	}
	p = k.shell.process
	if span, err = p.Script(command); err == nil {
		p.wake()
	}
	return p, span, err
}

// idleOutput is one of the shell's. Between scripts, what jobs in the background write to it is dropped.
type idleOutput struct {
	fd      int
	file    *os.File
	stopped chan struct{}
}

func (p *shellProcess) rest() {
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

func (p *shellProcess) wake() {
	for _, output := range p.outputs {
		_ = output.file.SetReadDeadline(time.Unix(1, 0))
		<-output.stopped
	}
}

// release leaves the outputs of a shell that has ended to whatever it left running.
func (p *shellProcess) release() {
	for _, output := range p.outputs {
		if fd := duplicate(output.fd); fd >= 0 {
			discard(fd)
		}
		output.file.Close()
	}
}
