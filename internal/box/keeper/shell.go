package keeper

import (
	"cmp"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/sandbox"
)

// persistentShell runs the scripts of lockrun box sh, one at a time. If its process ends, the next script starts another.
type persistentShell struct {
	mutex   sync.Mutex
	process *shellProcess
	// state has the commands that restore the shell as it was after the last script that left it running.
	state string
	// lastStatus is the exit status of the last script.
	lastStatus int
}

func (k *keeper) runScript(caller *protocol.Conn, request protocol.Command) error {
	k.shell.mutex.Lock()
	defer k.shell.mutex.Unlock()
	if caller.IsReadable(0) { // it gave up while it waited for its turn
		return protocol.ErrHungUp
	}
	command := k.commandFor(request, caller.Notify)
	command.Args = []string{"sh", "-c", request.Script} // for the hint after a failure
	k.life.commandBegins()
	p, execution, err := k.beginScript(command)
	if err != nil {
		k.life.commandEnds(nil)
		return err
	}
	outputs := []int{p.outputs[0].fd, p.outputs[1].fd}
	if request.WantsOrder {
		_ = letCallerWatch(caller, outputs) // obeyCaller notices a caller that is gone
	}
	k.reportStart(caller, outputs)
	// A shell would act on a signal only once its command had ended, so any signal kills the script.
	var signalled atomic.Int32
	callerGone := k.obeyCaller(caller, execution, func(signal unix.Signal) {
		signalled.Store(int32(signal))
		execution.Kill()
	})
	status := k.shell.run(request.Script, request.MergeOutputs)
	if signal := signalled.Load(); signal > 0 && signal < 0x7f {
		status = unix.WaitStatus(signal)
	}
	outcome := execution.Finish(status)
	k.shell.lastStatus = outcome.ExitCode
	k.reportEnd(caller, request, outcome)
	<-callerGone // it has read the script's output
	if execution.WasKilled() {
		<-p.ended
	}
	p.startDiscarding()
	return nil
}

// run gives a script to the current process, and returns the status of the script, or of the shell if that ends.
func (s *persistentShell) run(script string, mergeOutputs bool) unix.WaitStatus {
	if hasNoCommand(script) { // it must succeed, and not repeat the last script's failure
		s.lastStatus = 0
	}
	report, alive := s.process.send(s.process.dialect.run(script, s.lastStatus, mergeOutputs))
	if !alive {
		return s.process.Status
	}
	s.state = cmp.Or(report.state, s.state)
	return unix.WaitStatus(report.status & 0xff << 8)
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
func (k *keeper) beginScript(command sandbox.Command) (p *shellProcess, execution *sandbox.Execution, err error) {
	done, err := k.life.admit()
	if err != nil {
		return nil, nil, err
	}
	done()
	if p = k.shell.process; p != nil && p.mustBeReplaced(command) {
		<-p.ended
		p.stopDiscarding()
		p.release()
		k.shell.process = nil
	}
	if k.shell.process == nil {
		if k.shell.process, err = k.startShell(command.Why); err != nil {
			return nil, nil, err
		}
	}
	p = k.shell.process
	if execution, err = p.Script(command); err == nil {
		p.stopDiscarding()
	}
	return p, execution, err
}
