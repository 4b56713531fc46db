package lockrun

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// ShellOptions are those of [Box.Shell], with the meanings of [ExecOptions].
type ShellOptions struct {
	Env     []string      `flag:"env"`
	Workdir string        `flag:"workdir"`
	User    string        `flag:"user"`
	Timeout time.Duration `flag:"timeout"`
	Why     bool          `flag:"why"`
}

// Shell runs an interactive shell on this program's own terminal. The result has no output.
func (b *Box) Shell(ctx context.Context, options *ShellOptions) (*Result, error) {
	program, err := b.client.program()
	if err != nil {
		return nil, err
	}
	reports, childEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer reports.Close()

	// A server has no terminal to give, so this call starts lockrun itself.
	cmd := exec.CommandContext(ctx, program, b.newCall("shell", options).withFlags("--result=/dev/fd/3").args()...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdin, os.Stdout, os.Stderr, []*os.File{childEnd}
	cmd.Dir, cmd.Env = b.client.Dir, slices.Concat(os.Environ(), b.client.Env, []string{"LOCKRUN_MESSAGE_FD=3"})
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGHUP) } // SIGKILL would leave the terminal raw
	cmd.WaitDelay = time.Second
	err = cmd.Start()
	childEnd.Close()
	if err != nil {
		return nil, err
	}
	lines, err := io.ReadAll(reports)
	ending := cmd.Wait()
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	answer := parseReports(string(lines))
	if err := b.client.finish(ctx, answer, err); err != nil {
		return nil, err
	}
	if answer.Result == nil {
		return nil, failure(fmt.Sprintf("lockrun box shell ended with %v", ending))
	}
	return answer.Result, nil
}

// parseReports reads lines that are each a message, a failure as JSON, or the result.
func parseReports(lines string) *answer {
	a := &answer{outcome: &outcome{}}
	for line := range strings.Lines(lines) {
		var report struct {
			Result
			Code Code `json:"code"`
		}
		switch {
		case json.Unmarshal([]byte(line), &report) != nil:
			a.messages = append(a.messages, strings.TrimPrefix(strings.TrimSuffix(line, "\n"), "lockrun: "))
		case report.Code != "":
			a.Error = &Error{Code: report.Code, Message: report.Error}
		default:
			a.Result = &report.Result
		}
	}
	return a
}
