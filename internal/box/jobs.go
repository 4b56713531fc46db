package box

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

const jobFile = "job.json"

// Exited is the state of a job that is not [Running].
const Exited = "exited"

// followInterval is in milliseconds.
const followInterval = 20

// Job is a command that runs in the background.
type Job struct {
	ID       string    `json:"id"`
	Command  []string  `json:"command"`
	Terminal bool      `json:"tty"`
	State    string    `json:"state"`
	Started  time.Time `json:"started"`
	// Result is nil while it runs.
	Result *sandbox.Result `json:"result"`
	// Message is why it ended, if lockrun knows more than the status says.
	Message string `json:"message,omitempty"`
	// LogError is why some of its output could not be logged.
	LogError string `json:"log_error,omitempty"`
}

func (b *Box) jobDir(id string) string { return b.path(jobsDir) + "/" + id }

func (b *Box) jobNumbers() (numbers []int) {
	entries, _ := os.ReadDir(b.path(jobsDir))
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// Detach starts a job and returns its ID, or else the result of a command that could not be run.
func (b *Box) Detach(args []string, o Options) (id string, failure sandbox.Result, err error) {
	named, f, files, err := o.commandFields(args)
	if err != nil {
		return "", failure, err
	}
	defer named.Close() //nolint:errcheck // only a relay can fail
	if named.Relays() {
		return "", failure, errors.New("a job can be given a descriptor only if that is an unnamed pipe, as <(...) makes; copy a file in with lockrun box write")
	}
	keeper, reply, err := b.converse("detach", f, o.Say, files...)
	if err != nil {
		return "", failure, err
	}
	keeper.close()
	failure.ExitCode = int(reply.number("status"))
	return reply.get("job"), failure, nil
}

func (b *Box) readJob(id string) (job Job, err error) {
	if _, err = strconv.ParseUint(id, 10, 31); err == nil {
		var text []byte
		if text, err = os.ReadFile(b.jobDir(id) + "/" + jobFile); err == nil {
			err = json.Unmarshal(text, &job)
		}
	}
	if err != nil {
		return job, errorf(NoSuchJob, "box %s has no job %q", b.Name, id)
	}
	return job, nil
}

// jobHandle is a job that was running a moment ago.
type jobHandle struct {
	ended, input int
	paused       bool
	logError     string
	// keeper hangs up if it dies, and the job with it.
	keeper *conn
}

// reach does what f asks to a job. It returns nil if the job has ended.
func (b *Box) reach(id string, f fields) (*jobHandle, error) {
	if job, err := b.readJob(id); err != nil || job.State != Running {
		return nil, err
	}
	keeper, reply, err := b.converse("job", f.with("job", id), nil)
	if CodeOf(err) == IsStopped {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if len(reply.files) == 0 {
		keeper.close()
		return nil, nil
	}
	files := append(reply.files, -1)
	return &jobHandle{ended: files[0], input: files[1], paused: reply.has("paused"), logError: reply.get("log-error"), keeper: keeper}, nil
}

func (h *jobHandle) close() {
	if h != nil {
		closeAll(h.ended, h.input)
		h.keeper.close()
	}
}

// hasEnded waits for so many milliseconds, or with -1 for ever. It may return early.
func (h *jobHandle) hasEnded(milliseconds int) bool {
	if h == nil {
		return true
	}
	count, _ := unix.Poll([]unix.PollFd{{Fd: int32(h.ended), Events: unix.POLLIN}, {Fd: int32(h.keeper.fd), Events: unix.POLLIN}}, milliseconds)
	return count > 0
}

// endedJob returns the record of a job that is not running. One that has no result died with its keeper.
func (b *Box) endedJob(id string) (Job, error) {
	job, err := b.readJob(id)
	if err == nil && job.Result == nil {
		job.State, job.Result = Exited, new(sandbox.Killed("the box's keeper died while the job ran"))
		job.Message = job.Result.Explanation
	}
	return job, err
}

// Job describes one job.
func (b *Box) Job(id string) (Job, error) {
	handle, err := b.reach(id, nil)
	defer handle.close()
	if err != nil {
		return Job{}, err
	} else if handle == nil {
		return b.endedJob(id)
	}
	job, err := b.readJob(id)
	job.LogError = handle.logError
	return job, err
}

// Jobs describes the box's jobs, oldest first.
func (b *Box) Jobs() ([]Job, error) {
	jobs := []Job{}
	for _, number := range b.jobNumbers() {
		if job, err := b.Job(strconv.Itoa(number)); err == nil {
			jobs = append(jobs, job)
		} else if CodeOf(err) != NoSuchJob { // it is starting, or was just cleared away
			return nil, err
		}
	}
	return jobs, nil
}

// Wait returns a job once it has ended, or still running once a limit above zero has passed.
func (b *Box) Wait(id string, limit time.Duration) (Job, error) {
	started, err := b.readJob(id)
	if err != nil {
		return Job{}, err
	}
	handle, err := b.reach(id, fields{}.withFlag("wait", true))
	defer handle.close()
	if err != nil {
		return Job{}, err
	}
	for deadline, wait := time.Now().Add(limit), -1; ; {
		if limit > 0 {
			wait = int(min(max(time.Until(deadline).Milliseconds()+1, 0), 1<<30))
		}
		if handle.hasEnded(wait) {
			break
		} else if wait == 0 {
			return b.readJob(id)
		}
	}
	var ended Job
	if handle != nil && handle.keeper.isReadable(0) {
		if reply, err := handle.keeper.receive(); err == nil && json.Unmarshal([]byte(reply.get("job")), &ended) == nil {
			ended.Command = started.Command
			return ended, nil
		}
	}
	return b.endedJob(id)
}

// Kill sends a signal to a job's process group. With SIGKILL it ends all that the job started, and
// waits for that unless the box is paused. It does nothing to a job that has ended.
func (b *Box) Kill(id string, signal unix.Signal) error {
	handle, err := b.reach(id, fields{}.withFlag("kill", signal == unix.SIGKILL).withNumber("signal", int64(signal)))
	defer handle.close()
	for signal == unix.SIGKILL && handle != nil && !handle.paused && !handle.hasEnded(-1) {
	}
	return err
}

// Send writes to a job's input, and then ends that if asked.
func (b *Box) Send(id string, input io.Reader, end bool) error {
	handle, err := b.reach(id, fields{}.withFlag("input", true))
	switch {
	case err != nil:
		return err
	case handle == nil:
		return fmt.Errorf("job %s of box %s has ended", id, b.Name)
	}
	defer handle.close()
	if handle.input < 0 {
		return fmt.Errorf("the input of job %s of box %s is closed", id, b.Name)
	}
	if _, err := io.Copy(stdio.File(handle.input), input); err != nil {
		return fmt.Errorf("write to job %s of box %s: %w", id, b.Name, err)
	}
	if !end {
		return nil
	}
	closing, err := b.reach(id, fields{}.withFlag("close", true))
	closing.close()
	return err
}

// Logs writes a job's output, until it ends if follow is set. If any had been dropped, it returns why.
func (b *Box) Logs(id string, follow bool, stdout, stderr io.Writer) (loss string, err error) {
	handle, err := b.reach(id, nil)
	defer handle.close()
	reader := logReader{dir: b.jobDir(id)}
	for last := !follow || handle == nil; err == nil; last = handle.hasEnded(followInterval) {
		if err = reader.copyNew(stdout, stderr); last {
			break
		}
	}
	switch job, _ := b.Job(id); { // a box that is gone has no more to tell
	case job.LogError != "":
		loss = "the log is truncated: some output could not be written to it: " + job.LogError
	case reader.skipped:
		loss = "the log is truncated: it keeps only the job's last output; keep more with --max-output on exec"
	}
	return loss, err
}
