package keeper

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// serve answers the one request of a connection.
func (k *keeper) serve(caller *protocol.Conn) {
	defer caller.Close()
	if peer, err := caller.Peer(); err != nil || int(peer.Uid) != os.Geteuid() {
		caller.Reply(nil, fmt.Errorf("box %s belongs to another user", k.dir.Name))
		return
	}
	request, err := caller.Receive()
	if err != nil {
		return
	}
	defer stdio.CloseAll(request.FDs...)
	if request.Verb == protocol.VerbStatus || request.Verb == protocol.VerbUsage {
		defer k.trimTimer.Reset(trimDelay)
	} else {
		defer k.use()()
	}
	caller.Reply(k.answer(caller, request))
}

// use keeps the box from being idle until done is called, and puts off trimming memory.
func (k *keeper) use() (done func()) {
	k.trimTimer.Stop()
	release := k.life.use()
	return func() {
		release()
		k.trimTimer.Reset(trimDelay)
	}
}

// answer returns the last reply to a request.
func (k *keeper) answer(caller *protocol.Conn, request protocol.Message) (protocol.Fields, error) {
	if k.sandbox == nil && !slices.Contains([]protocol.Verb{protocol.VerbStatus, protocol.VerbStop, protocol.VerbQuit}, request.Verb) {
		return nil, protocol.StoppedError(k.dir.Name)
	}
	switch request.Verb {
	case protocol.VerbExec:
		return nil, k.exec(caller, k.commandIn(request))
	case protocol.VerbScript:
		return nil, k.runScript(caller, k.commandIn(request))
	case protocol.VerbCode:
		return k.runCode(caller, request)
	case protocol.VerbDetach:
		return k.startJob(caller, k.commandIn(request))
	case protocol.VerbJob:
		return nil, k.serveJob(caller, request)
	case protocol.VerbResize:
		return nil, k.resizeJob(request)
	case protocol.VerbFiles:
		return nil, k.lendExecutor(caller, request)
	case protocol.VerbRoom:
		return k.measureRoom()
	case protocol.VerbPublish:
		return k.publish(request.Get(protocol.FieldPort))
	case protocol.VerbUnpublish:
		return nil, k.unpublish(request.Get(protocol.FieldPort))
	case protocol.VerbAllow:
		return nil, k.allow(request.All(protocol.FieldHost))
	case protocol.VerbSecrets:
		return k.secrets()
	case protocol.VerbStatus:
		text, err := json.Marshal(k.status())
		return protocol.Fields{}.With(protocol.FieldStatus, string(text)), err
	case protocol.VerbUsage:
		return k.usage()
	case protocol.VerbUpdate:
		return nil, k.update(request, caller.Notify)
	case protocol.VerbPause, protocol.VerbResume:
		return nil, k.life.setPaused(request.Verb == protocol.VerbPause)
	case protocol.VerbHold:
		return nil, k.hold(caller)
	case protocol.VerbKeepRunning:
		return nil, k.life.keepRunning()
	case protocol.VerbStop:
		k.life.stop(stopCause(request))
		return nil, nil
	case protocol.VerbQuit:
		k.life.quit(stopCause(request))
		return nil, nil
	}
	return nil, protocol.OldKeeperError(k.dir.Name, string(request.Verb))
}

// commandIn returns a request's command, with a placeholder for any secret that its caller passed with --env.
func (k *keeper) commandIn(request protocol.Message) protocol.Command {
	command := request.Command()
	command.Env = k.sandbox.Secrets().Mask(command.Env)
	return command
}

func (k *keeper) secrets() (f protocol.Fields, err error) {
	err = k.life.unlessStopped(func(bool) error {
		f = f.With(protocol.FieldSecret, k.sandbox.Secrets().Values()...)
		return nil
	})
	return f, err
}

// stopCause returns nil for a caller of an earlier release, which names no verb.
func stopCause(request protocol.Message) event.Event {
	if !request.Has(protocol.FieldBy) {
		return nil
	}
	return event.KilledByVerb{Verb: request.Get(protocol.FieldBy)}
}

func (k *keeper) status() protocol.Status {
	status := protocol.StoppedStatus()
	status.Pid = os.Getpid()
	state, commands := k.life.state()
	_ = k.life.unlessStopped(func(bool) error {
		status.State, status.Commands, status.Workdir = state, commands, k.sandbox.Workdir()
		status.Enforced, status.Degraded = k.sandbox.Enforced()
		if gate, err := k.sandbox.Gate(); err == nil {
			status.Ports = gate.Published()
		}
		return nil
	})
	return status
}

// hold keeps the box frozen until the caller hangs up.
func (k *keeper) hold(caller *protocol.Conn) error {
	release, err := k.life.hold()
	if err != nil {
		return err
	}
	caller.Reply(nil, nil)
	_, _ = caller.Receive()
	return release()
}
