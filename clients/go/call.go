package lockrun

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// call is one command line, with its streams.
type call struct {
	// verb is the words after "lockrun", such as "box exec". A single run has none.
	verb            string
	flags, operands []string
	env             []string
	stdin           io.Reader
	// A stream without a writer is kept in the answer.
	stdout, stderr io.Writer
	wantsResult    bool
}

// newCall returns the call of a verb with --json. options is a struct for [flagsOf], or nil.
func newCall(verb string, options any, operands ...string) call {
	return call{verb: verb, flags: append([]string{"--json"}, flagsOf(options)...), operands: operands}
}

func (c call) withFlags(flags ...string) call {
	c.flags = slices.Concat(c.flags, flags)
	return c
}

func (c call) from(stdin io.Reader) call {
	c.stdin = stdin
	return c
}

func (c call) to(stdout io.Writer) call {
	c.stdout = stdout
	return c
}

// args returns the command line. No operand can pass for a flag, since they all follow "--".
func (c call) args() []string {
	return slices.Concat(strings.Fields(c.verb), c.flags, []string{"--"}, c.operands)
}

// answer is all that lockrun sent for a call.
type answer struct {
	stdout, stderr []byte
	// pieces says in which order the bytes of the two streams came.
	pieces   []piece
	messages []string
	// outcome is nil until the call has ended.
	*outcome
}

// piece is a stretch of one stream's bytes.
type piece struct {
	isStderr bool
	size     int
}

// outcome is the body of the frame that ends a call.
type outcome struct {
	Result *Result `json:"result"`
	Error  *Error  `json:"error"`
}

// take passes output on to a writer, or keeps it if there is none.
func (a *answer) take(data []byte, isStderr bool, writer io.Writer) error {
	if writer != nil {
		_, err := bytes.NewReader(data).WriteTo(writer) // it reports a short write
		return err
	}
	if isStderr {
		a.stderr = append(a.stderr, data...)
	} else {
		a.stdout = append(a.stdout, data...)
	}
	if len(a.pieces) == 0 || a.pieces[len(a.pieces)-1].isStderr != isStderr {
		a.pieces = append(a.pieces, piece{isStderr: isStderr})
	}
	a.pieces[len(a.pieces)-1].size += len(data)
	return nil
}

// do makes a call. With an error, the answer has what came before it.
func (c *Client) do(ctx context.Context, call call) (*answer, error) {
	a := &answer{}
	program, err := c.program()
	if err != nil {
		return a, err
	}
	dir, err := filepath.Abs(c.Dir)
	if err != nil {
		dir = "" // the directory has been deleted, which matters to few calls
	}
	request, err := encodeCall(call, slices.Concat(os.Environ(), c.Env, call.env), dir)
	if err == nil {
		err = c.pool.exchange(ctx, program, request, call, a)
	}
	return a, c.finish(ctx, a, err)
}

// finish logs an answer's messages and completes its result. It returns err, or else the error that lockrun reported.
func (c *Client) finish(ctx context.Context, a *answer, err error) error {
	logger := c.Logger
	if logger == nil {
		logger = slog.Default()
	}
	for _, message := range a.messages {
		level := slog.LevelDebug
		if strings.HasPrefix(message, "degraded:") {
			level = slog.LevelWarn
		}
		logger.Log(ctx, level, "lockrun: "+message)
	}
	if err != nil {
		return err
	}
	if r := a.Result; r != nil {
		r.Stdout, r.Stderr, r.Messages, r.pieces = a.stdout, a.stderr, a.messages, a.pieces
	}
	if a.Error == nil {
		return nil
	}
	a.Error.Result = a.Result
	return a.Error
}

// tell makes a call whose output does not matter.
func (c *Client) tell(ctx context.Context, call call) error {
	_, err := c.do(ctx, call)
	return err
}

// output makes a call, and returns its stdout.
func (c *Client) output(ctx context.Context, call call) ([]byte, error) {
	answer, err := c.do(ctx, call)
	if err != nil {
		return nil, err
	}
	return answer.stdout, nil
}

// command makes a call that runs a command, and returns how that ended.
func (c *Client) command(ctx context.Context, call call) (*Result, error) {
	call.wantsResult = true
	answer, err := c.do(ctx, call)
	if err != nil {
		return nil, err
	}
	return answer.result()
}

func (a *answer) result() (*Result, error) {
	if a.Result == nil {
		return nil, failure("lockrun wrote no result")
	}
	return a.Result, nil
}

// report makes a call, and returns the JSON that it printed.
func report[T any](ctx context.Context, c *Client, call call) (value T, err error) {
	text, err := c.output(ctx, call)
	if err != nil {
		return value, err
	}
	return decode[T](text)
}

func decode[T any](text []byte) (value T, err error) {
	if err := json.Unmarshal(text, &value); err != nil {
		return value, failure(fmt.Sprintf("read lockrun's report: %v", err))
	}
	return value, nil
}
