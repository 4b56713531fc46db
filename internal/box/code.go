package box

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// defaultCaptureLimit caps a captured stream if neither the call nor the box has a --max-output.
const defaultCaptureLimit = 16 << 20

// Cell is what came of some Python, as lockrun box code --json prints it.
type Cell struct {
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// Output has both streams, in order.
	Output string `json:"output"`
	// Results each map a MIME type to data, which is base64 if the type is binary.
	Results []map[string]string `json:"results"`
	// Error is nil exactly if ExitCode is zero.
	Error           *CellError `json:"error"`
	ExitCode        int        `json:"exit_code"`
	Reason          string     `json:"reason"`
	OutputTruncated bool       `json:"output_truncated"`
	// VariablesLost is set if the interpreter ended during this cell, or since the last one.
	VariablesLost bool `json:"variables_lost"`
}

// CellError is an exception, or whatever else ended a cell, in the same form.
type CellError struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// Code is [Box.Sh] for Python in the box's lasting interpreter, which prints each result's text and any traceback.
func (b *Box) Code(source string, o Options) (result.Result, error) {
	return b.run(protocol.VerbCode, nil, source, o)
}

// RestartInterpreter ends the box's interpreter, if it has one, so that the next cell starts another.
func (b *Box) RestartInterpreter() error {
	return b.tell(protocol.VerbCode, protocol.Fields{}.WithFlag(protocol.FieldRestart, true))
}

// CaptureCode is [Box.Code], but returns the output and the results, and leaves the caller's streams alone.
func (b *Box) CaptureCode(source string, o Options) (cell Cell, outcome result.Result, err error) {
	request, err := o.request(nil, nil)
	if err != nil {
		return cell, outcome, err
	}
	request.Script, request.WantsResult, request.WantsOrder = source, true, true
	fields, _ := request.Encode()
	keeper, err := b.send(protocol.VerbCode, fields.WithFlag(protocol.FieldCapture, true))
	if err != nil {
		return cell, outcome, err
	}
	defer keeper.Close()
	ended, err := cell.capture(keeper, o)
	if errors.Is(err, protocol.ErrHungUp) {
		err = b.noKeeperError()
	}
	if err == nil {
		err = json.Unmarshal([]byte(ended.Get(protocol.FieldResult)), &outcome)
	}
	if err != nil {
		return cell, outcome, err
	}
	o.reportDenials(ended)
	cell.complete(ended, outcome, o.Events)
	outcome.SetTruncated(cell.OutputTruncated)
	return cell, outcome, nil
}

// capture reads the cell's output until it has ended, and returns the keeper's message about that.
func (c *Cell) capture(keeper *protocol.Conn, o Options) (ended protocol.Message, err error) {
	watch, err := keeper.AwaitReply(o.Events)
	if err != nil {
		return ended, err
	}
	order, err := stdio.WatchOrder(watch.FDs)
	if stdio.CloseAll(watch.FDs...); err != nil {
		return ended, err
	}
	defer order.Close()
	keeper.Reply(nil, nil)
	started, err := keeper.AwaitReply(o.Events)
	if err != nil {
		return ended, err
	}
	defer stdio.HandleSignals(func(number unix.Signal) {
		if number == unix.SIGINT || number == unix.SIGTERM || number == unix.SIGHUP || number == unix.SIGQUIT {
			_ = keeper.Send(protocol.VerbSignal, protocol.Fields{}.WithNumber(protocol.FieldSignal, int64(number))) // AwaitReply notices a failure
		}
	})()
	captured := stdio.NewCapture(cmp.Or(o.MaxOutput, started.Number(protocol.FieldMaxOutput), defaultCaptureLimit))
	outputs := captured.Outputs(started.FDs)
	stop, err := stdio.PumpInBackground(outputs, order)
	if err == nil {
		ended, err = keeper.AwaitReply(o.Events)
	}
	stop()
	stdio.CloseAll(stdio.OpenFDs(outputs)...)
	c.Stdout, c.Stderr, c.Output, c.OutputTruncated = captured.Finish(o.Events)
	return ended, err
}

// complete fills in all but the output.
func (c *Cell) complete(ended protocol.Message, outcome result.Result, events event.Sink) {
	c.ExitCode, c.Reason, c.Results = outcome.ExitCode, outcome.Reason, []map[string]string{}
	c.VariablesLost = ended.Has(protocol.FieldLostBefore) || ended.Has(protocol.FieldLostDuring)
	for _, text := range ended.All(protocol.FieldShown) {
		var shown map[string]string
		if json.Unmarshal([]byte(text), &shown) == nil && len(shown) > 0 {
			c.Results = append(c.Results, shown)
		}
	}
	if ended.Has(protocol.FieldCut) {
		c.OutputTruncated = true
		events.Emit(event.ResultsTruncated{})
	}
	if c.ExitCode != 0 {
		c.Error = cellError(ended, outcome)
	}
}

// cellError prefers what the keeper saw to what the interpreter says.
func cellError(ended protocol.Message, outcome result.Result) *CellError {
	var e CellError
	_ = json.Unmarshal([]byte(ended.Get(protocol.FieldException)), &e) // what is malformed stays empty
	explanation := cmp.Or(ended.Get(protocol.FieldExplanation), fmt.Sprint("the cell ended with status ", outcome.ExitCode))
	isLost := ended.Has(protocol.FieldLostDuring)
	switch {
	case outcome.Reason == "timeout", outcome.Reason == "cpu-time":
		e.Name, e.Value = "TimeoutError", explanation
	case outcome.Reason == "oom":
		e.Name, e.Value = "MemoryError", explanation
	case isLost:
		e.Name, e.Value = "InterpreterExit", explanation
	case outcome.Reason == "signal":
		e.Name, e.Value = "KeyboardInterrupt", explanation
	case e.Name == "":
		e.Name, e.Value = "Exception", explanation
	}
	if isLost {
		e.Value += "; " + event.InterpreterLost{}.Message()
	}
	return &e
}
