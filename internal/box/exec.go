package box

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// Options are those of one command. Of the policy, only Env, Workdir, User, Timeout, CPUTime, MaxOutput and Result count.
type Options struct {
	policy.Policy
	// Input passes the caller's stdin on.
	Input    bool
	Terminal bool
	Say      event.Sink
}

func (o Options) fields() fields {
	return fields{}.with("env", sandbox.Variables(o.Env, os.Environ())...).with("workdir", o.Workdir).with("user", o.User).
		withNumber("timeout", int64(o.Timeout)).withNumber("cpu-time", int64(o.CPUTime)).withNumber("max-output", o.MaxOutput).
		withFlag("input", o.Input).withFlag("terminal", o.Terminal).withFlag("result", o.Result != "")
}

// Exec runs a command on the caller's streams. Unless the options name a result file, the result has
// only the exit status. If the caller dies, so does the command.
func (b *Box) Exec(args []string, o Options) (sandbox.Result, error) {
	named, f, files, err := o.commandFields(args)
	if err != nil {
		return sandbox.Result{}, err
	}
	result, err := b.attach("exec", f, o, files...)
	return result, errors.Join(err, named.Close())
}

// commandFields returns the request for a command, with the descriptors that its command line names.
func (o Options) commandFields(args []string) (named *stdio.Named, f fields, files []int, err error) {
	if named, err = stdio.OpenNamed(slices.Concat(args, o.Env), o.Say); err != nil {
		return nil, nil, nil, err
	}
	f = o.fields().with("arg", args...)
	for number, fd := range named.Pipes {
		f, files = f.withNumber("descriptor", int64(number)), append(files, fd)
	}
	return named, f, files, nil
}

// Sh is [Box.Exec] for a script in the box's lasting shell.
func (b *Box) Sh(script string, o Options) (sandbox.Result, error) {
	if strings.ContainsRune(script, 0) {
		return sandbox.Result{}, errors.New("the script contains a null byte")
	}
	return b.attach("sh", o.fields().with("script", script), o)
}

// attachment is a caller's side of a running command.
type attachment struct {
	Options
	keeper   *conn
	outputs  *stdio.Outputs
	terminal *stdio.Terminal
	order    *stdio.Order
	// shared: the keeper reads the streams too, so closing them tells the command nothing.
	shared bool
}

func (b *Box) attach(verb string, f fields, o Options, files ...int) (result sandbox.Result, err error) {
	merge := stdio.OutputsAreOne()
	f = f.withFlag("merge", merge).withFlag("order", stdio.WantsOrder() && !merge && !o.Terminal).withFlag("stops", o.Terminal)
	keeper, err := b.request(verb, f, files...)
	if err != nil {
		return result, err
	}
	defer keeper.close()
	a := &attachment{Options: o, keeper: keeper, outputs: &stdio.Outputs{}, shared: verb == "sh"}
	reply, err := keeper.await(o.Say)
	if err == nil && reply.verb == "watch" {
		a.order, err = stdio.WatchOrder(reply.files)
		defer a.order.Close()
		if reply.closeFiles(); err != nil {
			return result, err
		}
		keeper.finish(nil, nil)
		reply, err = keeper.await(o.Say)
	}
	if err == nil && reply.verb == "started" {
		if err := a.connect(reply); err != nil {
			return result, err
		}
		a.forwardSignals()
		reply, err = a.relay()
	}
	if errors.Is(err, errHungUp) {
		_ = a.finish(&result) // the box's end matters more
		return result, errorf(IsStopped, "box %s stopped before the command ended: its keeper process is gone; start it with lockrun box start %[1]s", b.Name)
	} else if err != nil {
		return result, err
	}
	if result.ExitCode = int(reply.number("status")); o.Result != "" {
		err = json.Unmarshal([]byte(reply.get("result")), &result)
	}
	return result, errors.Join(err, a.finish(&result))
}

// connect takes the command's streams, and starts passing its input on.
func (a *attachment) connect(started message) error {
	outputs := started.files
	if a.MaxOutput == 0 {
		a.MaxOutput = started.number("max-output")
	}
	if a.Input && !a.Terminal {
		go func(input int) {
			defer unix.Close(input)
			_, _ = io.Copy(stdio.File(input), stdio.File(0))
		}(outputs[0])
		outputs = outputs[1:]
	}
	a.outputs = stdio.NewOutputs(outputs, a.MaxOutput)
	switch {
	case a.shared:
		for _, s := range a.outputs.Streams {
			s.Out = stopOnFailure{s.Out, a}
		}
	case a.Terminal && stdio.IsTerminal(0):
		a.terminal = stdio.NewTerminal([]int{0}, stdio.IsTerminal(1))
		a.terminal.OpenForInput(duplicate(outputs[0]))
		a.terminal.Start()
	case a.Terminal:
		return a.typeInput(a.outputs.Streams[0])
	}
	return nil
}

// typeInput starts to type input that comes from no terminal into the command's pty.
func (a *attachment) typeInput(pty *stdio.Stream) error {
	keyboard, err := stdio.NewKeyboard(pty.FD)
	if err != nil {
		return err
	}
	pty.Out = keyboard.Screen(pty.Out)
	go func() {
		if a.Input {
			_, _ = io.Copy(keyboard, stdio.File(0))
		}
		keyboard.KeepEnded()
	}()
	return nil
}

// duplicate is for a goroutine that may write after the stream is closed, and its number reused.
func duplicate(fd int) int {
	copied, _ := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	return copied
}

type stopOnFailure struct {
	io.Writer
	a *attachment
}

func (s stopOnFailure) Write(data []byte) (int, error) {
	count, err := s.Writer.Write(data)
	if err != nil {
		s.a.signal(unix.SIGPIPE)
	}
	return count, err
}

// relay passes output on until the command has ended, and returns the keeper's word of that.
func (a *attachment) relay() (reply message, err error) {
	var lines []string
	a.order.Pump(a.outputs.Streams, a.keeper.fd, func() bool {
		if reply, err = a.keeper.receive(); err == nil && reply.verb == "stopped" {
			a.commandStopped(unix.Signal(reply.number("signal")))
			return false
		}
		if err == nil && reply.verb == "say" {
			lines = append(lines, reply.get("text"))
		}
		// A line about how it ended comes just before the end, and goes after its last output.
		if err == nil && reply.verb == "say" && !a.keeper.isReadable(1) {
			a.sayAll(&lines)
		}
		return err != nil || reply.verb != "say"
	})
	if a.terminal != nil {
		a.terminal.Close()
	}
	a.sayAll(&lines)
	if open := stillOpen(a.outputs.Streams); len(open) > 0 && !a.shared && !a.Terminal {
		_ = a.keeper.send("discard", nil, open...)
	}
	if err == nil && reply.verb == "error" {
		err = &Error{Code: reply.get("code"), Text: reply.get("text")}
	}
	return reply, err
}

func (a *attachment) sayAll(lines *[]string) {
	for _, line := range *lines {
		a.Say.Emit(event.Line(line))
	}
	*lines = nil
}

// finish writes what the caps held back.
func (a *attachment) finish(result *sandbox.Result) (err error) {
	dropped := a.outputs.Finish()
	for _, s := range a.outputs.Streams {
		if s.Err != nil && !errors.Is(s.Err, unix.EPIPE) {
			err = fmt.Errorf("write the command's output: %w", s.Err)
		}
	}
	result.NoteCut(a.MaxOutput, dropped[0], dropped[1], a.Terminal || stdio.OutputsAreOne(), a.Say)
	return err
}
