package lockrun

import (
	"context"
	"fmt"
	"io"
	"time"
)

// Job is a command that runs in the background of a box.
type Job struct {
	ID      string   `json:"id"`
	Command []string `json:"command"`
	TTY     bool     `json:"tty"`
	// State is "running" or "exited".
	State   string    `json:"state"`
	Started time.Time `json:"started"`
	// Result is nil while the job runs. It has no output, which is in the job's log.
	Result *Result `json:"result"`
	// Message says why the job ended, if lockrun knows, and LogError why its log could not be written.
	Message  string `json:"message"`
	LogError string `json:"log_error"`
}

// SpawnOptions are those of [Box.Spawn], with the meanings of [ExecOptions]. MaxOutput limits the job's log.
type SpawnOptions struct {
	Env       []string      `flag:"env"`
	Workdir   string        `flag:"workdir"`
	User      string        `flag:"user"`
	TTY       bool          `flag:"tty"`
	Timeout   time.Duration `flag:"timeout"`
	CPUTime   time.Duration `flag:"cpu-time"`
	MaxOutput string        `flag:"max-output"`
	Why       bool          `flag:"why"`
}

// Spawn starts a job, as `lockrun box exec --detach` does, and returns its id.
func (b *Box) Spawn(ctx context.Context, argv []string, options *SpawnOptions) (string, error) {
	job, err := report[Job](ctx, b.client, b.newCall("exec", options, argv...).withFlags("--detach"))
	return job.ID, err
}

// Jobs describes the box's jobs.
func (b *Box) Jobs(ctx context.Context) ([]Job, error) {
	return report[[]Job](ctx, b.client, b.newCall("jobs", nil))
}

// LogOptions say which part of a job's log to read.
type LogOptions struct {
	// Since is the [Log.NextOffset] of an earlier read.
	Since int64 `flag:"since"`
	// Follow goes on until the job ends.
	Follow bool `flag:"follow"`
}

// Log is a job's output as text.
type Log struct {
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// Output is both streams in order.
	Output string `json:"output"`
	// OutputTruncated is set if something after the offset is missing.
	OutputTruncated bool  `json:"output_truncated"`
	NextOffset      int64 `json:"next_offset"`
}

// Logs returns a job's output as text. Cancelling the context leaves the job running.
func (b *Box) Logs(ctx context.Context, job string, options *LogOptions) (*Log, error) {
	return report[*Log](ctx, b.client, b.newCall("logs", options, job))
}

// CopyLogs writes the exact bytes of a job's output as they come. A nil writer drops its stream.
func (b *Box) CopyLogs(ctx context.Context, job string, stdout, stderr io.Writer, options *LogOptions) error {
	call := b.newCall("logs", options, job).withFlags("--raw")
	call.stdout, call.stderr = orDiscard(stdout), orDiscard(stderr)
	return b.client.tell(ctx, call)
}

func orDiscard(writer io.Writer) io.Writer {
	if writer == nil {
		return io.Discard
	}
	return writer
}

// SendOptions are those of [Box.Send].
type SendOptions struct {
	// EOF ends the job's input after the data.
	EOF bool `flag:"eof"`
}

// Send copies data, which may be nil, to a job's input.
func (b *Box) Send(ctx context.Context, job string, data io.Reader, options *SendOptions) error {
	return b.client.tell(ctx, b.newCall("send", options, job).from(data))
}

// Resize sets the size of a job's terminal.
func (b *Box) Resize(ctx context.Context, job string, columns, rows int) error {
	return b.client.tell(ctx, b.newCall("resize", nil, job, fmt.Sprintf("%dx%d", columns, rows)))
}

// WaitOptions are those of [Box.Wait].
type WaitOptions struct {
	// Timeout gives up with [ErrStillRunning].
	Timeout time.Duration `flag:"timeout"`
}

// Wait returns a job's result, without the output. Neither a timeout nor cancelling the context ends the job.
func (b *Box) Wait(ctx context.Context, job string, options *WaitOptions) (*Result, error) {
	call := b.newCall("wait", options, job)
	call.wantsResult = true
	answer, err := b.client.do(ctx, call)
	if err != nil {
		return nil, err
	}
	described, err := decode[Job](answer.stdout)
	if err != nil {
		return nil, err
	}
	if described.Result == nil {
		return nil, fmt.Errorf("job %s of box %s: %w", described.ID, b.name, ErrStillRunning)
	}
	described.Result.Messages = answer.messages
	return described.Result, nil
}

// KillOptions are those of [Box.Kill].
type KillOptions struct {
	// Signal, such as "TERM" or "15", goes to the job's process group instead.
	Signal string `flag:"signal"`
}

// Kill ends a job and all that it started, or sends it a signal.
func (b *Box) Kill(ctx context.Context, job string, options *KillOptions) error {
	return b.client.tell(ctx, b.newCall("kill", options, job))
}
