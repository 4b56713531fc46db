package keeper

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/sandbox"
)

const (
	maxShellState   = 4 << 20
	shellStartLimit = 30 * time.Second
)

// shellProcess is one run of the persistent shell.
type shellProcess struct {
	*lastingProcess
	dialect dialect
	reports chan shellReport
}

type shellReport struct {
	status int
	state  string
}

func (k *keeper) startShell(why bool) (*shellProcess, error) {
	running, reports, err := k.launchLasting(sandbox.Command{Args: []string{"/bin/sh", "-c", shellLauncher}, Why: why})
	if _, ok := errors.AsType[commandError](err); ok {
		return nil, fmt.Errorf("start the box's shell: %w", err)
	} else if err != nil {
		return nil, err
	}
	p := &shellProcess{lastingProcess: running, reports: make(chan shellReport, 1)}
	go func() {
		defer reports.Close()
		p.readReports(bufio.NewReader(reports))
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
