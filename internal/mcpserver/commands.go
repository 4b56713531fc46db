package mcpserver

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	lockrun "github.com/lockrun/lockrun/clients/go"
)

// shellScript runs $1 in the best shell that the box has. With one stream for both outputs, their order is exact.
const shellScript = `exec 2>&1; command -v bash >/dev/null && exec bash -c -- "$1"; exec /bin/sh -c -- "$1"`

// shellCommand returns the arguments that run a model's command. The command is the last of them.
func shellCommand(command string) []string {
	return []string{"/bin/sh", "-c", shellScript, "sh", command}
}

type commandArgs struct {
	Command string  `json:"command" jsonschema:"the shell command"`
	Timeout float64 `json:"timeout,omitempty" jsonschema:"seconds before it is killed; by default the operator's limit, or else 120"`
}

func (s *session) runCommand(ctx context.Context, r *reply, args commandArgs) error {
	timeout, err := r.policy.timeoutFor(args.Timeout)
	if err != nil {
		return err
	}
	result, err := s.box.Exec(ctx, shellCommand(args.Command), &lockrun.ExecOptions{Timeout: timeout, MaxOutput: r.policy.MaxOutput, Why: s.why})
	if err != nil {
		return err
	}
	r.wasCut = result.OutputTruncated
	r.add(string(result.Stdout))
	r.add(string(result.Stderr))
	r.noteEnding(result.Messages, result.Reason, timeout)
	if r.failed = result.ExitCode != 0; r.failed {
		r.note("%s", describeStatus(result))
	}
	return nil
}

func (r *reply) noteEnding(messages []string, reason string, timeout time.Duration) {
	r.noteAll(messages)
	if reason == "timeout" {
		r.note("%s", r.policy.timeoutAdvice(timeout))
	}
}

func describeStatus(result *lockrun.Result) string {
	if result.Reason == "exit" {
		return fmt.Sprintf("exit status %d", result.ExitCode)
	}
	return fmt.Sprintf("exit status %d (%s)", result.ExitCode, result.Reason)
}

type codeArgs struct {
	Code    string  `json:"code" jsonschema:"Python source"`
	Timeout float64 `json:"timeout,omitempty" jsonschema:"seconds before it is interrupted; by default the operator's limit, or else 120"`
	Restart bool    `json:"restart,omitempty" jsonschema:"start a new interpreter first, without the variables"`
}

func (s *session) runCode(ctx context.Context, r *reply, args codeArgs) error {
	timeout, err := r.policy.timeoutFor(args.Timeout)
	if err != nil {
		return err
	}
	cell, err := s.box.Code(ctx, args.Code, &lockrun.CodeOptions{Restart: args.Restart, Timeout: timeout, MaxOutput: r.policy.MaxOutput})
	if err != nil {
		return err
	}
	r.wasCut = cell.OutputTruncated
	r.add(cell.Output)
	unshown := 0
	for _, result := range cell.Results {
		encoded := cmp.Or(result["image/png"], result["image/jpeg"], result["image/gif"], result["image/webp"])
		if image, err := base64.StdEncoding.DecodeString(encoded); err == nil && r.addImage(image) {
			continue
		}
		if encoded != "" {
			unshown++
		}
		r.add(textOf(result))
	}
	if unshown > 0 {
		r.note("%d of the images are left out: an answer has room for %d valid ones, of %d MiB in all and up to %d pixels a side",
			unshown, maxImages, maxImageBytes>>20, maxImageSide)
	}
	if r.failed = cell.Error != nil; r.failed {
		r.add(cmp.Or(cell.Error.Traceback, cell.Error.Name+": "+cell.Error.Value))
	}
	r.noteEnding(cell.Messages, cell.Reason, timeout)
	return nil
}

// textOf returns the form of a cell's result that a model reads best. For IPython's own display objects, the plain text is only the type's name.
func textOf(result map[string]string) string {
	plain := result["text/plain"]
	if plain != "" && !strings.HasPrefix(plain, "<IPython.") {
		return plain
	}
	return cmp.Or(result["text/markdown"], result["application/json"], result["text/latex"], result["text/html"], plain)
}
