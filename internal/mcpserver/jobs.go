package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	lockrun "github.com/lockrun/lockrun/clients/go"
	"github.com/lockrun/lockrun/internal/sys/display"
)

type startArgs struct {
	Command string `json:"command" jsonschema:"the shell command"`
	TTY     bool   `json:"tty,omitempty" jsonschema:"give it a terminal, as an interactive program needs"`
}

func (s *session) startJob(ctx context.Context, r *reply, args startArgs) error {
	id, err := s.box.Spawn(ctx, shellCommand(args.Command), &lockrun.SpawnOptions{TTY: args.TTY, Why: s.why})
	if err != nil {
		return err
	}
	r.add("started job " + id)
	return nil
}

type outputArgs struct {
	Job   string  `json:"job" jsonschema:"the job's id"`
	Since uint64  `json:"since,omitempty" jsonschema:"the offset that an earlier answer gave, to get only newer output"`
	Wait  float64 `json:"wait,omitempty" jsonschema:"the most seconds to wait for the job to end"`
}

func (s *session) jobOutput(ctx context.Context, r *reply, args outputArgs) error {
	// The state comes first, so that the output of a job that is said to have ended is complete.
	wait := time.Duration(min(max(args.Wait, 0.001), longestTimeout.Seconds()) * float64(time.Second))
	result, err := s.box.Wait(ctx, args.Job, &lockrun.WaitOptions{Timeout: wait})
	if err != nil && !errors.Is(err, lockrun.ErrStillRunning) {
		return err
	}
	log, err := s.box.Logs(ctx, args.Job, &lockrun.LogOptions{Since: int64(args.Since)})
	if err != nil {
		return err
	}
	if r.add(log.Output); log.OutputTruncated {
		r.note("some output is missing, since a job's log keeps only its end")
	}
	if result == nil {
		r.note("the job is still running; for newer output, give since %d", log.NextOffset)
		return nil
	}
	r.noteAll(result.Messages)
	r.note("the job has ended with %s", describeStatus(result))
	return nil
}

type inputArgs struct {
	Job  string `json:"job" jsonschema:"the job's id"`
	Text string `json:"text,omitempty" jsonschema:"what to write"`
	EOF  bool   `json:"eof,omitempty" jsonschema:"then end the input"`
}

// inputPatience is how long a job has to take its input.
const inputPatience = 30 * time.Second

func (s *session) sendInput(ctx context.Context, r *reply, args inputArgs) error {
	ctx, cancel := context.WithTimeout(ctx, inputPatience)
	defer cancel()
	err := s.box.Send(ctx, args.Job, strings.NewReader(args.Text), &lockrun.SendOptions{EOF: args.EOF})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the job has not read all of the text in %v", inputPatience)
	} else if err != nil {
		return err
	}
	r.addf("sent %d bytes", len(args.Text))
	return nil
}

type killArgs struct {
	Job    string `json:"job" jsonschema:"the job's id"`
	Signal string `json:"signal,omitempty" jsonschema:"a signal such as INT or TERM, in place of KILL"`
}

func (s *session) killJob(ctx context.Context, r *reply, args killArgs) error {
	if err := s.box.Kill(ctx, args.Job, &lockrun.KillOptions{Signal: args.Signal}); err != nil {
		return err
	}
	r.add("sent the signal")
	return nil
}

type jobsArgs struct {
	Running bool `json:"running,omitempty" jsonschema:"leave out the jobs that have ended"`
}

func (s *session) listJobs(ctx context.Context, r *reply, args jobsArgs) error {
	jobs, err := s.box.Jobs(ctx)
	if err != nil {
		return err
	}
	jobs = slices.DeleteFunc(jobs, func(job lockrun.Job) bool { return args.Running && job.Result != nil })
	if len(jobs) == 0 {
		r.note("there are no such jobs")
	}
	slices.Reverse(jobs) // if some must be left out, let it be the oldest
	addLines(r, jobs, func(job lockrun.Job) string {
		state, command := job.State, job.Command
		if job.Result != nil {
			state = describeStatus(job.Result)
		}
		if slices.Contains(command, shellScript) {
			command = command[len(command)-1:]
		}
		return fmt.Sprintf("%s\t%s\t%.200s", job.ID, state, display.Printable(strings.Join(command, " ")))
	})
	return nil
}
