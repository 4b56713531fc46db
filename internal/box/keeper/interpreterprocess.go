package keeper

import (
	"bufio"
	"bytes"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

// interpreterSource is the program that runs the cells. Its doc string describes the requests and the reports.
//
//go:embed interpreter.py
var interpreterSource string

const (
	pythonProgram = "python3"
	// pythonLauncher reads interpreterSource from stdin, so that it is in no file and no command line. It takes the
	// working directory off the path for now, since a file such as json.py there would keep the interpreter from starting.
	pythonLauncher   = `import sys; sys.path[:] = filter(None, sys.path); exec(compile(sys.stdin.buffer.read(%d), "<lockrun>", "exec"))`
	pythonStartLimit = time.Minute

	// These bound what the keeper holds for one cell. Together they fit in one message.
	maxResults       = 1000
	maxResultsSize   = 8 << 20
	maxExceptionSize = 4 << 20
	// maxReportSize leaves room for the id, so that a line which is cut short is too long for either.
	maxReportSize = maxResultsSize + 1<<10
	// maxCellText is the most that is asked for of one text, so that a long one is shortened and not left out.
	maxCellText = 1 << 20
	// partsBetweenPauses keeps a flood of short lines from using the keeper's time, which --cpus does not count.
	partsBetweenPauses = 100
)

// interpreterProcess is one run of the interpreter. The cells can make it send anything at all.
type interpreterProcess struct {
	*lastingProcess
	// lines has its reports, and is closed once there are no more.
	lines chan []byte
	// lossIsKnown is set once the user has asked for its end, or been told of it.
	lossIsKnown atomic.Bool
	// dismissed is closed by dismiss, which kills it for --restart.
	dismissed chan struct{}
	dismiss   func()
	// untoldLoss is for its first cell, if it has replaced one whose variables the user still counts on.
	untoldLoss event.Event
}

func (k *keeper) startInterpreter() (*interpreterProcess, error) {
	args := []string{pythonProgram, "-u", "-c", fmt.Sprintf(pythonLauncher, len(interpreterSource))}
	running, reports, err := k.launchLasting(sandbox.Command{Args: args})
	if failure, ok := errors.AsType[commandError](err); ok && failure.outcome.ExitCode == result.ExitNotFound {
		return nil, fmt.Errorf("box %s has no %s on its PATH; install Python in it, or make it from an image that has Python", k.dir.Name, pythonProgram)
	} else if ok {
		return nil, fmt.Errorf("start the box's Python: %w", err)
	} else if err != nil {
		return nil, err
	}
	p := &interpreterProcess{lastingProcess: running, lines: make(chan []byte), dismissed: make(chan struct{})}
	p.dismiss = sync.OnceFunc(func() {
		p.Kill()
		close(p.dismissed)
	})
	go func() {
		defer reports.Close()
		readLines(reports, maxReportSize, p.lines)
	}()
	defer k.sandbox.Clock.After(pythonStartLimit, running.Kill)()
	if _, alive := p.exchange(interpreterSource, "start"); !alive {
		defer p.release()
		return nil, fmt.Errorf("the box's %s ended as it started, with status %d: %s", pythonProgram, p.outcome.ExitCode, p.startFailure())
	}
	p.startDiscarding()
	return p, nil
}

// startFailure returns lockrun's own explanation, or else the last line that Python wrote to stderr.
func (p *interpreterProcess) startFailure() string {
	if p.outcome.Explanation != "" {
		return p.outcome.Explanation
	}
	text := make([]byte, 64<<10)
	count, _ := unix.Read(p.outputs[1].fd, text)
	text = bytes.TrimSpace(text[:max(count, 0)])
	return fmt.Sprintf("%.300q", text[bytes.LastIndexByte(text, '\n')+1:])
}

// readLines sends each line, of which it keeps little more than limit bytes, and then closes the channel.
func readLines(from io.Reader, limit int, lines chan<- []byte) {
	defer close(lines)
	var line []byte
	for reader, count := bufio.NewReader(from), 1; ; count++ {
		if count%partsBetweenPauses == 0 {
			time.Sleep(time.Millisecond)
		}
		part, isUnfinished, err := reader.ReadLine()
		if err != nil {
			return
		}
		if len(line) <= limit {
			line = append(line, part...)
		}
		if !isUnfinished {
			lines <- line
			line = nil
		}
	}
}

func (p *interpreterProcess) takeUntoldLoss() (loss event.Event) {
	loss, p.untoldLoss = p.untoldLoss, nil
	return loss
}

// close releases a process that has ended or been killed.
func (p *interpreterProcess) close() {
	<-p.ended
	for range p.lines { // so that readLines returns
	}
	p.stopDiscarding()
	p.release()
}

type cellRequest struct {
	source                string
	capture, mergeOutputs bool
	// maxText is the size to which a captured text is shortened. Zero is the default.
	maxText int64
}

// run runs a cell, and reports whether the interpreter outlived it.
func (p *interpreterProcess) run(c cellRequest) (report cellReport, alive bool) {
	if c.maxText == 0 || c.maxText > maxCellText {
		c.maxText = maxCellText
	}
	id := rand.Text()
	return p.exchange(fmt.Sprintf("%s %d %d %t %t\n%s", id, len(c.source), c.maxText, c.capture, c.mergeOutputs, c.source), id)
}

// exchange sends a request and collects its reports. Lines without its id are what a cell wrote by accident, or are late.
func (p *interpreterProcess) exchange(request, id string) (report cellReport, alive bool) {
	go func() { _, _ = p.input.WriteString(request) }()
	for line := range p.lines {
		if text, isReport := bytes.CutPrefix(line, []byte(id+" ")); isReport && report.add(string(text)) {
			return report, true
		}
	}
	<-p.ended
	if report.status = p.Status; report.status == 0 { // the cell did not run to its end
		report.status = 1 << 8
	}
	return report, false
}

// cellReport is what the interpreter has said about one cell.
type cellReport struct {
	status      unix.WaitStatus
	results     []string
	resultsSize int
	exception   string
	cut         bool
}

// add takes in one report, and returns whether it was the last.
func (r *cellReport) add(line string) (isLast bool) {
	switch kind, value, _ := strings.Cut(line, " "); {
	case kind == "result" && len(r.results) < maxResults && r.resultsSize+len(value) <= maxResultsSize:
		r.results, r.resultsSize = append(r.results, value), r.resultsSize+len(value)
	case kind == "exception" && len(value) <= maxExceptionSize:
		r.exception = value
	case kind == "result", kind == "exception", kind == "cut":
		r.cut = true
	case kind == "done":
		status, err := strconv.ParseUint(value, 10, 8)
		r.status = unix.WaitStatus(status << 8)
		return err == nil
	}
	return false
}

func (r *cellReport) fields() protocol.Fields {
	return protocol.Fields{}.With(protocol.FieldShown, r.results...).With(protocol.FieldException, r.exception).WithFlag(protocol.FieldCut, r.cut)
}
