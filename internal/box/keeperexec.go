package box

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// commandIn returns the command that a request describes, with the box's limits where it names none.
func (k *keeper) commandIn(request message, say event.Sink) sandbox.Command {
	named := map[int]int{}
	for i, text := range request.all("descriptor") {
		if number, _ := strconv.Atoi(text); number > 2 && i < len(request.files) {
			named[number] = request.files[i]
		}
	}
	return sandbox.Command{
		Args: request.all("arg"), Env: request.all("env"), Workdir: request.get("workdir"), User: request.get("user"),
		Timeout:  cmp.Or(time.Duration(request.number("timeout")), k.limits.Timeout),
		CPUTime:  cmp.Or(time.Duration(request.number("cpu-time")), k.limits.CPUTime),
		Terminal: request.has("terminal"), Named: named, Say: say,
	}
}

// merges reports whether a command's stderr goes down its stdout, which keeps the two in order.
func (k *keeper) merges(request message) bool { return request.has("merge") }

// launch starts a command, and returns our ends of its stdin and outputs, or of its terminal. One output is stderr too.
// Where the command itself is to blame for not starting, it returns a result instead.
func (k *keeper) launch(command sandbox.Command, input bool, outputs int) (running *sandbox.Running, ends []int, failure *sandbox.Result, err error) {
	return k.launchWatched(command, input, outputs, func([]int) error { return nil })
}

// launchWatched is launch, and first gives our ends of the output pipes, if there are any, to watch.
func (k *keeper) launchWatched(
	command sandbox.Command, input bool, outputs int, watch func(outputs []int) error,
) (running *sandbox.Running, ends []int, failure *sandbox.Result, err error) {
	if len(command.Args) == 0 {
		return nil, nil, nil, errMalformed
	}
	streams := pipes{theirs: []int{-1, -1, -1}}
	if !command.Terminal {
		if streams, err = openPipes(input, outputs); err != nil {
			return nil, nil, nil, fmt.Errorf("make the command's streams: %w", err)
		}
		err = watch(streams.ours[1:])
	}
	defer closeAll(streams.theirs...)
	var lasting *sandbox.Instance
	var entered func()
	if err == nil {
		lasting, entered, err = k.enter()
	}
	if err != nil {
		closeAll(streams.ours...)
		return nil, nil, nil, err
	}
	defer entered()
	if command.Files = streams.theirs; len(command.Files) == 2 {
		command.Files = append(command.Files, command.Files[1])
	}
	if running, failure = lasting.Start(command); failure != nil {
		closeAll(streams.ours...)
		return nil, nil, failure, nil
	}
	running.BlameLoss()
	if command.Terminal {
		_ = unix.SetNonblock(running.Master, true)
		return running, []int{running.Master}, nil, nil
	}
	return running, streams.ours, nil, nil
}

// letWatch lets a caller that wants the order of the output start to watch it, before any is written.
func letWatch(caller *conn, request message, outputs []int) error {
	if !request.has("order") {
		return nil
	}
	err := caller.send("watch", nil, outputs...)
	if err == nil {
		_, err = caller.receive()
	}
	return err
}

// sendStarted passes the ends that exist, in order.
func (k *keeper) sendStarted(caller *conn, ends []int) {
	ends = slices.DeleteFunc(slices.Clone(ends), func(fd int) bool { return fd < 0 })
	_ = caller.send("started", fields{}.withNumber("max-output", k.limits.MaxOutput), ends...) // follow notices a caller that is gone
}

func resultFields(request message, result sandbox.Result) fields {
	f := fields{}.withNumber("status", int64(result.ExitCode))
	if request.has("result") {
		text, _ := json.Marshal(result) // it has no value that cannot be written
		f = f.with("result", string(text))
	}
	return f
}

// follow does what the caller of a running command asks. Once the caller is gone it kills the command,
// unless that has ended, and closes the channel.
func (k *keeper) follow(caller *conn, span *sandbox.Execution, signal func(unix.Signal)) <-chan struct{} {
	gone, suspension := make(chan struct{}), suspension{keeper: k, caller: caller, span: span}
	go func() {
		defer close(gone)
		defer span.Kill()
		for {
			request, err := caller.receive()
			switch {
			case err != nil:
				return
			case request.verb == "discard":
				discard(request.files...)
			case request.verb == "suspend", request.verb == "continue":
				suspension.set(request.verb == "suspend")
			case request.verb == "signal":
				signal(unix.Signal(request.number("signal")))
			}
		}
	}()
	return gone
}

func (k *keeper) exec(caller *conn, request message) (fields, error) {
	k.count(&k.commands, 1)
	outputs := 2
	if k.merges(request) {
		outputs = 1
	}
	running, ends, failure, err := k.launchWatched(k.commandIn(request, caller.say), request.has("input"), outputs, func(outputs []int) error {
		return letWatch(caller, request, outputs)
	})
	if running == nil {
		defer k.count(&k.commands, -1)
		if failure != nil {
			_ = caller.send("ended", resultFields(request, *failure))
		}
		return nil, err
	}
	k.sendStarted(caller, ends)
	closeAll(ends...)
	if request.has("stops") {
		running.OnStop(func(by unix.Signal) {
			// A command that stops again and again must not fill the socket of a caller that does not read.
			if stdio.File(caller.fd).Poll(unix.POLLOUT, 0) == unix.POLLOUT {
				_ = caller.send("stopped", fields{}.withNumber("signal", int64(by)))
			}
		})
	}
	gone := k.follow(caller, running.Execution, running.Signal)
	k.report(caller, request, running.Wait())
	<-gone
	return nil, nil
}

// report tells a caller how its command ended. The command no longer counts by the time that the caller knows.
func (k *keeper) report(caller *conn, request message, result sandbox.Result) {
	k.count(&k.reporting, 1)
	defer k.count(&k.reporting, -1)
	k.count(&k.commands, -1)
	_ = caller.send("ended", resultFields(request, result))
}

// lendExecutor gives the caller an executor in the sandbox. The box is in use until the caller hangs up.
func (k *keeper) lendExecutor(caller *conn, request message) error {
	k.mutex.Lock()
	brief := k.brief || request.has("brief")
	k.brief = brief
	k.mutex.Unlock()
	lasting, entered, err := k.enter()
	if err != nil {
		return err
	}
	loan, err := lasting.LendExecutor(request.get("user"), request.get("path"))
	entered()
	if err != nil {
		return err
	}
	defer loan.Begin()()
	err = caller.send("ok", fields{}.withNumber("room", loan.Room).with("path", loan.Path).withFlag("brief", brief), loan.Socket)
	unix.Close(loan.Socket)
	const reviveMillis = 250
	for err == nil && !caller.isReadable(reviveMillis) {
		k.mutex.Lock()
		if k.sandbox != nil && !k.paused && k.holds == 0 {
			loan.Revive()
		}
		k.mutex.Unlock()
	}
	return nil
}
