// Package lockrun is a client for lockrun, which runs untrusted code in Linux sandboxes.
//
// [Client.Run] runs one command in a fresh sandbox, and [Client.CreateBox] makes a sandbox that lasts between commands.
// The package only spells command lines and reads the answers: lockrun checks every value and makes every decision.
//
// A command that fails or times out is a [Result], not an error. An error is lockrun's own refusal or failure, which is an [*Error],
// or the error of the caller's context, reader or writer. Cancelling a context kills the call's command and all that it started.
//
// A pointer to options may always be nil.
package lockrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
)

// Client makes calls to lockrun. The zero value is ready to use, and goroutines may share one.
// Its fields must not change while a call is in progress.
//
// Each call in progress has a child process, `lockrun serve`. The client keeps a few of those for later calls.
// They end after half a minute without one, at [Client.Close], or when this program ends in any way.
type Client struct {
	// Path is the lockrun program. The default is $LOCKRUN_BIN, or else lockrun on PATH.
	Path string
	// Env has NAME=VALUE entries that are added to this process's environment for each call, such as LOCKRUN_HOME
	// or the value of a [Policy.Secret]. A sandbox gets only those that its policy names.
	Env []string
	// Dir is the working directory of each call. The default is this process's.
	Dir string
	// Logger gets lockrun's own messages, at the level Warn for a degraded protection and otherwise at Debug.
	// The default is [slog.Default].
	Logger *slog.Logger

	pool pool
}

// Close ends the client's idle child processes. Boxes go on, and so do calls in progress.
// A later call still works, but its child is not kept.
func (c *Client) Close() { c.pool.close() }

func (c *Client) program() (string, error) {
	path, err := exec.LookPath(cmp.Or(c.Path, os.Getenv("LOCKRUN_BIN"), "lockrun"))
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return path, nil
}

// Run runs one command in a fresh sandbox. As on the command line, the sandbox can read the working directory.
func (c *Client) Run(ctx context.Context, argv []string, options *RunOptions) (*Result, error) {
	o := orZero(options)
	return c.command(ctx, call{flags: flagsOf(o), operands: argv, stdin: o.Stdin, stdout: o.Stdout, stderr: o.Stderr})
}

// Explain returns the policy that [Client.Run] would enforce, as the text of a policy file.
func (c *Client) Explain(ctx context.Context, options *RunOptions) (string, error) {
	text, err := c.output(ctx, call{flags: append(flagsOf(options), "--explain")})
	return string(text), err
}

// HostReport says what this host can enforce.
type HostReport struct {
	// Isolation is what a sandbox with no options uses: "namespaces", "landlock", or "none" if no sandbox can run.
	Isolation   string      `json:"isolation"`
	LandlockABI int         `json:"landlock_abi"`
	Checks      []HostCheck `json:"checks"`
}

// HostCheck is the trial of one protection.
type HostCheck struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix"`
}

// Check tries each protection on this host.
func (c *Client) Check(ctx context.Context) (*HostReport, error) {
	answer, err := c.do(ctx, newCall("check", nil))
	if err != nil && (answer.outcome == nil || len(answer.stdout) == 0) { // the check of a host without a sandbox fails with a report
		return nil, err
	}
	return decode[*HostReport](answer.stdout)
}

// Available reports whether lockrun is installed and can run a sandbox on this host. It tries each protection, so call it once.
func (c *Client) Available(ctx context.Context) (bool, error) {
	report, err := c.Check(ctx)
	if errors.Is(err, ErrUnavailable) {
		return false, nil
	}
	return err == nil && report.Isolation != "none", err
}
