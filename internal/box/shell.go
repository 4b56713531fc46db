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

// The shell reads lines from the keeper on stdin. Descriptors 6 and 7 are a script's stdout and
// stderr, and 8 takes a report after each script: its status, a line end, commands that would bring
// the shell's state back, and a null byte. Its own stdout and stderr lead nowhere.
const (
	shellLauncher = `command -v bash >/dev/null 2>&1 && exec bash --noprofile --norc; exec /bin/sh`
	shellPrologue = "exec 6>&1 7>&2 8>&3 3>&- >/dev/null 2>&1\n"
	// "command" keeps a syntax error from ending the shell.
	scriptStart = "command eval '"
	scriptEnd   = "' </dev/null >&6 2>&7 6>&- 7>&- 8>&-\n"
	mergedEnd   = "' </dev/null >&6 2>&6 6>&- 7>&- 8>&-\n"
	// Each command has its own redirection, or what a DEBUG trap prints would be in the report.
	reportLine = `command printf '%s\numask ' "$?" >&8; umask >&8; case ${BASH_VERSION+bash} in bash) shopt -p >&8; declare -p >&8; declare -f >&8;; ` +
		`*) set >&8; export -p >&8;; esac; command printf '\0' >&8` + "\n"

	maxShellState   = 4 << 20
	shellStartLimit = 30 * time.Second
)

// shell is a box's lasting shell, which runs one script at a time.
type shell struct {
	mutex   sync.Mutex
	process *shellProcess
	// state is from the last script that left the shell running.
	state string
}

type shellProcess struct {
	*sandbox.Running
	input   *os.File
	outputs [2]idleOutput
	reports chan shellReport
	ended   chan struct{}
}

type shellReport struct {
	status int
	state  string
}

func quoted(script string) string { return strings.ReplaceAll(script, "'", `'\''`) }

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
	restore := ""
	if k.shell.state != "" {
		restore = scriptStart + quoted(k.shell.state) + "'\ncd \"$PWD\"\n"
	}
	defer time.AfterFunc(shellStartLimit, running.Kill).Stop()
	if _, alive := p.send(shellPrologue + restore); !alive {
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
	go func() { _, _ = p.input.WriteString(lines + reportLine) }()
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
	p, span, err := k.beginScript(k.commandIn(request, caller.say))
	if err != nil {
		k.count(&k.commands, -1)
		return nil, err
	}
	k.sendStarted(caller, []int{p.outputs[0].fd, p.outputs[1].fd})
	// A shell acts on a signal only once its command has ended, so each one ends the script.
	var signalled atomic.Int32
	gone := follow(caller, span, func(signal unix.Signal) {
		signalled.Store(int32(signal))
		span.Kill()
	})
	end := scriptEnd
	if k.merges(request) {
		end = mergedEnd
	}
	report, alive := p.send(scriptStart + quoted(request.get("script")) + end)
	status := unix.WaitStatus(report.status & 0xff << 8)
	if !alive {
		status = p.Status
	} else if report.state != "" {
		k.shell.state = report.state
	}
	if signal := signalled.Load(); signal > 0 && signal < 0x7f {
		status = unix.WaitStatus(signal)
	}
	k.report(caller, request, span.Finish(status))
	<-gone // it has read the script's output
	if span.WasKilled() {
		<-p.ended
	}
	p.rest()
	return nil, nil
}

// beginScript starts a shell if the last one has ended.
func (k *keeper) beginScript(command sandbox.Command) (p *shellProcess, span *sandbox.Span, err error) {
	_, entered, err := k.enter()
	if err != nil {
		return nil, nil, err
	}
	entered()
	if p = k.shell.process; p != nil && (p.hasEnded() || !p.IsAlive()) {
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
