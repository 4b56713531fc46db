package keeper

import (
	"cmp"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

// variablesMarker is an entry of the box's directory that exists while the user may count on the
// variables of earlier cells. It is how the next keeper knows to say that they are gone.
const variablesMarker = "interpreter"

// interpreter runs the cells of lockrun box code, one at a time. If its process ends, the next cell starts another.
type interpreter struct {
	// turn is held for the whole of a cell. Only its holder sets process and cell.
	turn    sync.Mutex
	process atomic.Pointer[interpreterProcess]
	cell    atomic.Pointer[sandbox.Execution]
}

func (k *keeper) runCode(caller *protocol.Conn, request protocol.Message) (protocol.Fields, error) {
	if request.Has(protocol.FieldRestart) {
		return nil, k.dismissInterpreter()
	}
	return nil, k.runCell(caller, k.commandIn(request), request.Has(protocol.FieldCapture))
}

// dismissInterpreter kills the interpreter and all that it has started. It does not wait for its turn, so it can end a cell that hangs.
func (k *keeper) dismissInterpreter() error {
	done, err := k.life.admit()
	if err != nil {
		return err
	}
	defer done()
	k.forgetVariables()
	if p := k.python.process.Load(); p != nil {
		if cell := k.python.cell.Load(); cell != nil {
			cell.Blame(event.KilledByVerb{Verb: "code --restart"})
		}
		p.lossIsKnown.Store(true)
		p.dismiss()
		<-p.ended
	}
	return nil
}

// forgetVariables reports whether there were any.
func (k *keeper) forgetVariables() bool { return os.Remove(k.dir.Entry(variablesMarker)) == nil }

func (k *keeper) runCell(caller *protocol.Conn, request protocol.Command, capture bool) error {
	if state, _ := k.life.state(); state == protocol.StatePaused { // a frozen cell may have the turn
		return protocol.PausedError(k.dir.Name)
	}
	k.python.turn.Lock()
	endTurn := sync.OnceFunc(k.python.turn.Unlock)
	defer endTurn()
	if caller.IsReadable(0) { // it gave up while it waited for its turn
		return protocol.ErrHungUp
	}
	command := k.commandFor(request, caller.Notify)
	command.Args = []string{pythonProgram} // for the hint after a failure
	k.life.commandBegins()
	p, execution, err := k.beginCell(caller, command)
	if err != nil {
		k.life.commandEnds(nil)
		return err
	}
	loss := p.takeUntoldLoss()
	if loss != nil {
		caller.Notify(loss)
	}
	outputs := []int{p.outputs[0].fd, p.outputs[1].fd}
	if request.WantsOrder {
		_ = letCallerWatch(caller, outputs) // obeyCaller notices a caller that is gone
	}
	k.reportStart(caller, outputs)

	// Once the caller reads no more the keeper must, or the interpreter could not report that it was interrupted.
	var discarding sync.Once
	discard := func() { discarding.Do(p.startDiscarding) }
	var signalled atomic.Int32
	callerGone := k.obeyCaller(caller, execution, func(signal unix.Signal) {
		if signalled.Store(int32(signal)); signal == unix.SIGPIPE {
			discard()
		}
		execution.Kill()
	})
	go func() {
		<-callerGone
		discard()
	}()

	report, alive := p.run(cellRequest{
		source: request.Script, capture: capture, mergeOutputs: request.MergeOutputs, maxText: cmp.Or(request.MaxOutput, k.currentPolicy().MaxOutput),
	})
	outcome := execution.Finish(cellStatus(report.status, unix.Signal(signalled.Load())))
	if !alive {
		p.lossIsKnown.Store(true)
		k.forgetVariables()
		caller.Notify(event.InterpreterLost{})
	} else if execution.WasKilled() {
		p.KillLeftovers(execution)
	}
	fields := append(outcomeFields(request, outcome), report.fields()...).With(protocol.FieldExplanation, outcome.Explanation).
		WithFlag(protocol.FieldLostBefore, loss != nil).WithFlag(protocol.FieldLostDuring, !alive)
	k.life.commandEnds(func() { _ = caller.Send(protocol.VerbEnded, fields) })
	select {
	case <-callerGone: // it has read the cell's output
		discard()
	case <-p.dismissed: // the next cell gets other pipes, and so need not wait for a caller that has stalled
		discarding.Do(func() {})
		endTurn()
		<-callerGone
	}
	return nil
}

// cellStatus puts the caller's signal, if it sent one, in place of the status that came of the interrupt.
func cellStatus(status unix.WaitStatus, signal unix.Signal) unix.WaitStatus {
	if signal > 0 && signal < 0x7f && status != result.StatusKilled {
		return unix.WaitStatus(signal)
	}
	return status
}

// beginCell starts an interpreter if the last one has ended.
func (k *keeper) beginCell(caller *protocol.Conn, command sandbox.Command) (*interpreterProcess, *sandbox.Execution, error) {
	done, err := k.life.admit()
	if err != nil {
		return nil, nil, err
	}
	done()
	p := k.python.process.Load()
	if p == nil || p.mustBeReplaced(command) {
		if p, err = k.replaceInterpreter(p); err != nil {
			return nil, nil, err
		}
	}
	if caller.IsReadable(0) { // it gave up while Python started
		return nil, nil, protocol.ErrHungUp
	}
	execution, err := p.Cell(command)
	if err == nil {
		k.python.cell.Store(execution)
		p.stopDiscarding()
	}
	return p, execution, err
}

// replaceInterpreter starts an interpreter. The last one is nil, or has ended or been killed.
func (k *keeper) replaceInterpreter(last *interpreterProcess) (*interpreterProcess, error) {
	p, err := k.startInterpreter()
	if err != nil {
		return nil, err
	}
	if last != nil {
		last.close()
	}
	if hadVariables := k.forgetVariables(); last == nil && hadVariables || last != nil && !last.lossIsKnown.Load() {
		p.untoldLoss = event.InterpreterReplaced{WithBox: last == nil}
	}
	logError(os.WriteFile(k.dir.Entry(variablesMarker), nil, 0o600))
	k.python.process.Store(p)
	return p, nil
}
