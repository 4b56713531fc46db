package box

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// Options are those of one command. Of the policy, only Env, Workdir, User, Timeout, CPUTime, MaxOutput, Why and Result count.
type Options struct {
	policy.Policy
	// Input passes the caller's stdin on.
	Input    bool
	Terminal bool
	Events   event.Sink
}

// request returns the request for a command line, with the descriptors that it names. For a script, args is empty.
func (o Options) request(args []string, streams *stdio.Streams) (request protocol.Command, err error) {
	request = protocol.Command{
		Args: args, Env: isolation.ResolveVariables(o.Env, os.Environ()), Workdir: o.Workdir, User: o.User,
		Timeout: o.Timeout, CPUTime: o.CPUTime, MaxOutput: o.MaxOutput, Input: o.Input, Terminal: o.Terminal, Why: o.Why, WantsResult: o.Result != "",
	}
	if len(args) > 0 { // the shell is already running, so a script cannot be given descriptors
		request.Named, err = streams.PassNamed(slices.Concat(args, o.Env))
	}
	return request, err
}

// Exec runs a command on the caller's streams. Unless the options name a result file, the result has
// only the exit status. If the caller dies, so does the command.
func (b *Box) Exec(args []string, o Options) (result.Result, error) {
	return b.run(protocol.VerbExec, args, "", o)
}

// Sh is [Box.Exec] for a script in the box's persistent shell.
func (b *Box) Sh(script string, o Options) (result.Result, error) {
	if strings.ContainsRune(script, 0) {
		return result.Result{}, errors.New("the script contains a null byte")
	}
	return b.run(protocol.VerbScript, nil, script, o)
}

func (b *Box) run(verb protocol.Verb, args []string, script string, o Options) (outcome result.Result, err error) {
	c := &remoteCommand{streams: stdio.New(o.Events), events: o.Events, isScript: verb != protocol.VerbExec, stopForwarding: func() {}}
	var ended protocol.Message
	if c.request, err = o.request(args, c.streams); err == nil {
		c.request.Script, c.request.MergeOutputs, c.request.WantsStops = script, stdio.OutputsAreMerged(), o.Terminal
		c.request.WantsOrder = stdio.WantsOrder() && !c.request.MergeOutputs && !o.Terminal
		fields, fds := c.request.Encode()
		if c.keeper, err = b.send(verb, fields, fds...); err == nil {
			defer c.keeper.Close()
			ended, err = c.follow()
		}
	}
	c.streams.Close()
	c.stopForwarding()
	c.emitNotices()
	truncated := c.streams.ReportTruncation()
	if errors.Is(err, protocol.ErrHungUp) {
		return outcome, protocol.Errorf(protocol.BoxStopped,
			"box %s stopped before the command ended: its keeper process is gone; start it with lockrun box start %[1]s", b.Name)
	} else if err != nil {
		return outcome, err
	}
	if outcome.ExitCode = int(ended.Number(protocol.FieldStatus)); c.request.WantsResult {
		err = json.Unmarshal([]byte(ended.Get(protocol.FieldResult)), &outcome)
	}
	outcome.SetTruncated(truncated)
	o.reportDenials(ended)
	return outcome, errors.Join(err, c.streams.Err())
}

// reportDenials is the caller's job and not the keeper's, so that its lines come after all of the command's output.
func (o Options) reportDenials(ended protocol.Message) {
	var denied []event.Denial
	if ended.Has(protocol.FieldDenied) {
		_ = json.Unmarshal([]byte(ended.Get(protocol.FieldDenied)), &denied) // the keeper wrote it
	} else if o.Why {
		o.Events.Emit(event.KeeperLacksWhy{})
	}
	result.ReportDenials(denied, ended.Has(protocol.FieldMayHaveBeenDenied), true, o.Events)
}

// remoteCommand is the caller's side of a command or script that the keeper runs.
type remoteCommand struct {
	request  protocol.Command
	isScript bool
	keeper   *protocol.Conn
	streams  *stdio.Streams
	events   event.Sink
	// notices have come from the keeper, and are not yet emitted.
	notices []event.Event
	// stopForwarding takes the caller's signals away from the command.
	stopForwarding func()
}

// follow takes the keeper's replies, and relays the command's streams, until the command has ended.
func (c *remoteCommand) follow() (ended protocol.Message, err error) {
	reply, err := c.keeper.AwaitReply(c.events)
	if err == nil && reply.Verb == protocol.VerbWatch {
		err = c.streams.WatchOrder(reply.FDs)
		if stdio.CloseAll(reply.FDs...); err == nil {
			c.keeper.Reply(nil, nil)
			reply, err = c.keeper.AwaitReply(c.events)
		}
	}
	if err != nil || reply.Verb != protocol.VerbStarted {
		return reply, err
	}
	attachment := stdio.Attachment{
		FDs: reply.FDs, Pty: c.request.Terminal, Input: c.request.Input, MaxOutput: cmp.Or(c.request.MaxOutput, reply.Number(protocol.FieldMaxOutput)),
	}
	if c.isScript { // the keeper holds the shell's pipes open too
		attachment.OnWriteError = func() { c.Signal(unix.SIGPIPE) }
	} else if c.request.Terminal {
		attachment.OnWriteError = func() { c.Signal(unix.SIGHUP) }
	}
	if err := c.streams.Attach(attachment); err != nil {
		return reply, err
	}
	c.stopForwarding = stdio.HandleSignals(func(number unix.Signal) { c.streams.Forward(number, c) })
	stillOpen := c.streams.RelayUntil(c.keeper.FD, func() bool {
		ended, err = c.keeper.Receive()
		return err != nil || !c.handleProgress(ended)
	})
	if len(stillOpen) > 0 && !c.isScript && !c.request.Terminal {
		_ = c.keeper.Send(protocol.VerbDiscard, nil, stillOpen...)
	}
	return ended, cmp.Or(err, ended.Err())
}

// handleProgress acts on a message that does not end the command, and reports whether it was one.
func (c *remoteCommand) handleProgress(m protocol.Message) bool {
	switch m.Verb {
	case protocol.VerbStopped:
		c.streams.CommandStopped(unix.Signal(m.Number(protocol.FieldSignal)), stoppedCommand{c})
	case protocol.VerbNotice:
		// A notice of how the command ended comes just before the end, and must wait for the last output.
		if c.notices = append(c.notices, m.Event()); !c.keeper.IsReadable(1) {
			c.emitNotices()
		}
	default:
		return false
	}
	return true
}

func (c *remoteCommand) emitNotices() {
	for _, notice := range c.notices {
		c.events.Emit(notice)
	}
	c.notices = nil
}

// The following methods make it a [stdio.Command]. They ignore a keeper that is gone, since follow notices that.

func (c *remoteCommand) Signal(number unix.Signal) { c.SignalGroup(number) }

func (c *remoteCommand) SignalGroup(number unix.Signal) {
	if number != unix.SIGWINCH { // it would end a script, and a command here has no share in the caller's terminal
		_ = c.keeper.Send(protocol.VerbSignal, protocol.Fields{}.WithNumber(protocol.FieldSignal, int64(number)))
	}
}

func (c *remoteCommand) SignalAll(number unix.Signal) {
	if number == unix.SIGSTOP {
		_ = c.keeper.Send(protocol.VerbSuspend, nil)
	} else {
		_ = c.keeper.Send(protocol.VerbContinue, nil)
	}
}

// stoppedCommand is a command that its terminal has stopped. The keeper continues only the processes that it stopped itself.
type stoppedCommand struct{ *remoteCommand }

func (c stoppedCommand) SignalAll(number unix.Signal) {
	if number == unix.SIGCONT { // first, since a late one could undo the next Ctrl-Z
		c.SignalGroup(number)
	}
	c.remoteCommand.SignalAll(number)
}
