package lockrun

import (
	"context"
	"io"
	"strings"
	"time"
)

// ExecOptions are those of [Box.Exec]. A limit replaces the box's own for this command.
type ExecOptions struct {
	// Env has "NAME=VALUE", or "NAME" to pass the caller's value on.
	Env       []string      `flag:"env"`
	Workdir   string        `flag:"workdir"`
	User      string        `flag:"user"`
	TTY       bool          `flag:"tty"`
	Timeout   time.Duration `flag:"timeout"`
	CPUTime   time.Duration `flag:"cpu-time"`
	MaxOutput string        `flag:"max-output"`
	Why       bool          `flag:"why"`

	// The streams are as in [RunOptions].
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Exec runs a command in the box, and waits for it.
func (b *Box) Exec(ctx context.Context, argv []string, options *ExecOptions) (*Result, error) {
	o := orZero(options)
	call := b.newCall("exec", o, argv...).from(o.Stdin)
	if o.Stdin != nil {
		call = call.withFlags("--interactive")
	}
	call.stdout, call.stderr = o.Stdout, o.Stderr
	return b.client.command(ctx, call)
}

// ShOptions are those of [Box.Sh], with the meanings of [ExecOptions].
type ShOptions struct {
	Timeout   time.Duration `flag:"timeout"`
	CPUTime   time.Duration `flag:"cpu-time"`
	MaxOutput string        `flag:"max-output"`
	Why       bool          `flag:"why"`

	Stdout, Stderr io.Writer
}

// Sh runs a script in the box's persistent shell, where the directory and the variables carry over.
func (b *Box) Sh(ctx context.Context, script string, options *ShOptions) (*Result, error) {
	o := orZero(options)
	call := b.newCall("sh", o).from(strings.NewReader(script))
	call.stdout, call.stderr = o.Stdout, o.Stderr
	return b.client.command(ctx, call)
}

// CodeOptions are those of [Box.Code].
type CodeOptions struct {
	// Restart starts a new interpreter first, without the old one's variables.
	Restart bool `flag:"restart"`
	// Timeout interrupts the code, and keeps the variables.
	Timeout   time.Duration `flag:"timeout"`
	MaxOutput string        `flag:"max-output"`
}

// Cell is what came of running some Python.
type Cell struct {
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// Output is both streams in order.
	Output          string `json:"output"`
	OutputTruncated bool   `json:"output_truncated"`
	// Results are what the code displayed, its figures and its last expression's value. Each maps MIME types to data,
	// which is base64 for a binary type such as image/png.
	Results []map[string]string `json:"results"`
	// Error is nil if the code ran to its end.
	Error *Exception `json:"error"`
	// ExitCode and Reason are as in a [Result].
	ExitCode int    `json:"exit_code"`
	Reason   string `json:"reason"`
	// VariablesLost is set if the variables of earlier cells are gone, as after running out of memory.
	VariablesLost bool `json:"variables_lost"`
	// Messages are lockrun's own lines.
	Messages []string `json:"-"`
}

// Exception is what ended a [Cell] early.
type Exception struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// Code runs Python in the box's lasting interpreter, where variables carry over. An exception is part of the cell, not an error.
// Cancelling the context interrupts the code, and keeps the variables.
func (b *Box) Code(ctx context.Context, source string, options *CodeOptions) (*Cell, error) {
	call := b.newCall("code", options).from(strings.NewReader(source))
	call.wantsResult = true // without it, any status but 0 is an error
	answer, err := b.client.do(ctx, call)
	if err != nil {
		return nil, err
	}
	cell, err := decode[Cell](answer.stdout)
	if err != nil {
		return nil, err
	}
	cell.Messages = answer.messages
	return &cell, nil
}
