package keeper

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

const (
	maxShellState   = 4 << 20
	shellStartLimit = 30 * time.Second
)

// shellProcess is one run of the persistent shell.
type shellProcess struct {
	*sandbox.Running
	dialect dialect
	input   *os.File
	outputs [2]shellOutput
	reports chan shellReport
	ended   chan struct{}
}

type shellReport struct {
	status int
	state  string
}

func (k *keeper) startShell(why bool) (*shellProcess, error) {
	running, err := k.launch(sandbox.Command{Args: []string{"/bin/sh", "-c", shellLauncher}, IsShell: true, Why: why}, pipeOptions{input: true, outputs: 3})
	if _, ok := errors.AsType[commandError](err); ok {
		return nil, fmt.Errorf("start the box's shell: %w", err)
	} else if err != nil {
		return nil, err
	}
	p := &shellProcess{Running: running.Running, input: os.NewFile(uintptr(running.input), "shell"), reports: make(chan shellReport, 1), ended: make(chan struct{})}
	for i, fd := range running.outputs[:2] {
		p.outputs[i] = shellOutput{fd: fd, file: os.NewFile(uintptr(fd), "shell")}
	}
	reports := os.NewFile(uintptr(running.outputs[2]), "shell")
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
		k.shell.state = "" // restoring it may be what ended the shell
		p.release()
		return nil, errors.New("the box's shell ended as it started")
	}
	p.startDiscarding()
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

// shellOutput is the shell's stdout or stderr. During a script its caller reads it. Between scripts the keeper
// does, and discards what processes in the background write.
type shellOutput struct {
	fd   int
	file *os.File
	// stopped is closed once the keeper no longer reads.
	stopped chan struct{}
}

func (p *shellProcess) startDiscarding() {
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

func (p *shellProcess) stopDiscarding() {
	for _, output := range p.outputs {
		_ = output.file.SetReadDeadline(time.Unix(1, 0))
		<-output.stopped
	}
}

// release closes the outputs of a shell that has ended, and discards whatever the processes that it left still write.
func (p *shellProcess) release() {
	for _, output := range p.outputs {
		if fd := stdio.Duplicate(output.fd); fd >= 0 {
			discard(fd)
		}
		output.file.Close()
	}
}
