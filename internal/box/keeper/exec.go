package keeper

import (
	"encoding/json"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// exec runs a command for a caller, which relays the command's streams itself.
func (k *keeper) exec(caller *protocol.Conn, request protocol.Command) error {
	pipes := pipeOptions{input: request.Input, outputs: 2}
	if request.MergeOutputs {
		pipes.outputs = 1
	}
	if request.WantsOrder {
		pipes.watch = func(outputs []int) error { return letCallerWatch(caller, outputs) }
	}
	k.life.commandBegins()
	p, err := k.launch(k.commandFor(request, caller.Notify), pipes)
	if failure, ok := errors.AsType[commandError](err); ok {
		k.reportEnd(caller, request, failure.outcome)
		return nil
	} else if err != nil {
		k.life.commandEnds(nil)
		return err
	}
	streams := p.outputs
	if p.input >= 0 {
		streams = append([]int{p.input}, streams...)
	}
	k.reportStart(caller, streams)
	stdio.CloseAll(streams...)
	if request.WantsStops {
		p.OnStop(func(by unix.Signal) { reportStop(caller, by) })
	}
	callerGone := k.obeyCaller(caller, p.Execution, p.Signal)
	k.reportEnd(caller, request, p.Wait())
	<-callerGone
	return nil
}

// letCallerWatch returns once the caller has started to watch the order of the writes to the outputs.
func letCallerWatch(caller *protocol.Conn, outputs []int) error {
	err := caller.Send(protocol.VerbWatch, nil, outputs...)
	if err == nil {
		_, err = caller.Receive()
	}
	return err
}

// obeyCaller does what the caller of a running command asks, in the background. Once the caller is gone it
// kills the command, unless that has ended, and closes the channel.
func (k *keeper) obeyCaller(caller *protocol.Conn, execution *sandbox.Execution, signal func(unix.Signal)) <-chan struct{} {
	gone, suspension := make(chan struct{}), suspension{life: k.life, caller: caller, execution: execution}
	go func() {
		defer close(gone)
		defer execution.Kill()
		for {
			request, err := caller.Receive()
			if err != nil {
				return
			}
			switch request.Verb {
			case protocol.VerbDiscard:
				discard(request.FDs...)
			case protocol.VerbSuspend, protocol.VerbContinue:
				suspension.set(request.Verb == protocol.VerbSuspend)
			case protocol.VerbSignal:
				signal(unix.Signal(request.Number(protocol.FieldSignal)))
			}
		}
	}()
	return gone
}

// reportStart ignores a caller that is gone, as the other reports do, since obeyCaller notices that.
func (k *keeper) reportStart(caller *protocol.Conn, streams []int) {
	_ = caller.Send(protocol.VerbStarted, protocol.Fields{}.WithNumber(protocol.FieldMaxOutput, k.currentPolicy().MaxOutput), streams...)
}

func reportStop(caller *protocol.Conn, by unix.Signal) {
	// A command that stops again and again must not fill the socket of a caller that does not read.
	if stdio.File(caller.FD).Poll(unix.POLLOUT, 0) == unix.POLLOUT {
		_ = caller.Send(protocol.VerbStopped, protocol.Fields{}.WithNumber(protocol.FieldSignal, int64(by)))
	}
}

func (k *keeper) reportEnd(caller *protocol.Conn, request protocol.Command, outcome result.Result) {
	k.life.commandEnds(func() { _ = caller.Send(protocol.VerbEnded, outcomeFields(request, outcome)) })
}

func outcomeFields(request protocol.Command, outcome result.Result) protocol.Fields {
	f := protocol.Fields{}.WithNumber(protocol.FieldStatus, int64(outcome.ExitCode)).WithFlag(protocol.FieldMayHaveBeenDenied, outcome.MayHaveBeenDenied())
	if outcome.Denied != nil {
		text, _ := json.Marshal(outcome.Denied) // it has only strings
		f = f.With(protocol.FieldDenied, string(text))
	}
	if request.WantsResult {
		text, _ := json.Marshal(outcome) // it has no value that JSON cannot hold
		f = f.With(protocol.FieldResult, string(text))
	}
	return f
}
