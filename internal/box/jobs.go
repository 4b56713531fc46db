package box

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/joblog"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// followMillis is how often a log that is being followed is read.
const followMillis = 20

// Detach starts a job and returns its ID. If the command could not be run, it returns its result instead.
func (b *Box) Detach(args []string, o Options) (id string, failure result.Result, err error) {
	streams := stdio.New(o.Events)
	defer streams.Close()
	request, err := o.request(args, streams)
	if err != nil {
		return "", failure, err
	}
	if streams.Relays() {
		return "", failure, errors.New("a job can be given a descriptor only if that is an unnamed pipe, as <(...) makes; copy a file in with lockrun box write")
	}
	fields, fds := request.Encode()
	conn, reply, err := b.open(protocol.VerbDetach, fields, o.Events, fds...)
	if err != nil {
		return "", failure, err
	}
	conn.Close()
	failure.ExitCode = int(reply.Number(protocol.FieldStatus))
	if !reply.Has(protocol.FieldJob) {
		o.reportDenials(reply)
	}
	return reply.Get(protocol.FieldJob), failure, nil
}

// jobHandle refers to a job that was running a moment ago. A nil one stands for a job that has ended.
type jobHandle struct {
	// ended becomes readable when the job ends. input is -1 unless it was asked for and is open.
	ended, input int
	paused       bool
	logError     string
	// keeper hangs up if the keeper dies, and the job with it.
	keeper *protocol.Conn
}

// openJob asks the keeper to act on a job, as the fields of [protocol.VerbJob] say.
func (b *Box) openJob(id string, f protocol.Fields) (*jobHandle, error) {
	if job, err := b.dir.ReadJob(id); err != nil || job.State != boxdir.JobRunning {
		return nil, err
	}
	conn, reply, err := b.open(protocol.VerbJob, f.With(protocol.FieldJob, id), nil)
	if isStopped(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if len(reply.FDs) == 0 {
		conn.Close()
		return nil, nil
	}
	fds := append(reply.FDs, -1)
	return &jobHandle{ended: fds[0], input: fds[1], paused: reply.Has(protocol.FieldPaused), logError: reply.Get(protocol.FieldLogError), keeper: conn}, nil
}

func (h *jobHandle) close() {
	if h != nil {
		stdio.CloseAll(h.ended, h.input)
		h.keeper.Close()
	}
}

// awaitEnd reports whether the job ends within the time, where -1 is for ever. A signal may cut the wait short.
func (h *jobHandle) awaitEnd(milliseconds int) bool {
	if h == nil {
		return true
	}
	count, _ := unix.Poll([]unix.PollFd{{Fd: int32(h.ended), Events: unix.POLLIN}, {Fd: int32(h.keeper.FD), Events: unix.POLLIN}}, milliseconds)
	return count > 0
}

// endedJob returns the record of a job that is not running. If that has no result, the job died with its keeper.
func (b *Box) endedJob(id string) (boxdir.Job, error) {
	job, err := b.dir.ReadJob(id)
	if err == nil && job.Result == nil {
		job.State, job.Result = boxdir.JobExited, new(result.Killed(event.KeeperDied{}))
		job.Message = job.Result.Explanation
	}
	return job, err
}

// Job describes one job.
func (b *Box) Job(id string) (boxdir.Job, error) {
	handle, err := b.openJob(id, nil)
	defer handle.close()
	if err != nil {
		return boxdir.Job{}, err
	} else if handle == nil {
		return b.endedJob(id)
	}
	job, err := b.dir.ReadJob(id)
	job.LogError = handle.logError
	return job, err
}

// Jobs describes the box's jobs, oldest first.
func (b *Box) Jobs() ([]boxdir.Job, error) {
	jobs := []boxdir.Job{}
	for _, number := range b.dir.JobNumbers() {
		if job, err := b.Job(strconv.Itoa(number)); err == nil {
			jobs = append(jobs, job)
		} else if protocol.CodeOf(err) != protocol.NoSuchJob { // a job has no record while it is starting or being removed
			return nil, err
		}
	}
	return jobs, nil
}

// Wait returns a job once it has ended. If limit is above zero and passes first, it returns the running job.
func (b *Box) Wait(id string, limit time.Duration) (boxdir.Job, error) {
	started, err := b.dir.ReadJob(id)
	if err != nil {
		return boxdir.Job{}, err
	}
	handle, err := b.openJob(id, protocol.Fields{}.WithFlag(protocol.FieldWait, true))
	defer handle.close()
	if err != nil {
		return boxdir.Job{}, err
	}
	for deadline, wait := time.Now().Add(limit), -1; ; {
		if limit > 0 {
			wait = int(min(max(time.Until(deadline).Milliseconds()+1, 0), 1<<30))
		}
		if handle.awaitEnd(wait) {
			break
		} else if wait == 0 {
			return b.dir.ReadJob(id)
		}
	}
	var ended boxdir.Job
	if handle != nil && handle.keeper.IsReadable(0) {
		if reply, err := handle.keeper.Receive(); err == nil && json.Unmarshal([]byte(reply.Get(protocol.FieldJob)), &ended) == nil {
			ended.Command = started.Command
			return ended, nil
		}
	}
	return b.endedJob(id)
}

// Kill sends a signal to a job's process group. With SIGKILL it ends all that the job started, and
// waits for that unless the box is paused. It does nothing to a job that has ended.
func (b *Box) Kill(id string, signal unix.Signal) error {
	handle, err := b.openJob(id, protocol.Fields{}.WithFlag(protocol.FieldKill, signal == unix.SIGKILL).WithNumber(protocol.FieldSignal, int64(signal)))
	defer handle.close()
	for signal == unix.SIGKILL && handle != nil && !handle.paused && !handle.awaitEnd(-1) {
	}
	return err
}

// Send writes to a job's input, and then ends that if asked.
func (b *Box) Send(id string, input io.Reader, end bool) error {
	handle, err := b.openJob(id, protocol.Fields{}.WithFlag(protocol.FieldInput, true))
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
	closing, err := b.openJob(id, protocol.Fields{}.WithFlag(protocol.FieldCloseInput, true))
	closing.close()
	return err
}

// Resize sets the size of a job's terminal.
func (b *Box) Resize(id string, columns, rows uint16) error {
	if _, err := b.dir.ReadJob(id); err != nil {
		return err
	}
	size := protocol.Fields{}.WithNumber(protocol.FieldColumns, int64(columns)).WithNumber(protocol.FieldRows, int64(rows))
	return b.tell(protocol.VerbResize, size.With(protocol.FieldJob, id))
}

// LogOptions choose the part of a job's output that [Box.CopyLog] writes.
type LogOptions struct {
	// Since and WholeCharacters are as in [joblog.Reader].
	Since           int64
	WholeCharacters bool
	// Follow goes on until the job ends.
	Follow bool
}

// CopyLog writes a job's output, and returns the offset to go on from. If any output is missing, loss says why.
func (b *Box) CopyLog(id string, o LogOptions, stdout, stderr io.Writer) (next int64, loss event.Event, err error) {
	handle, err := b.openJob(id, nil)
	defer handle.close()
	reader := joblog.Reader{Dir: b.dir.JobDir(id), Since: o.Since, WholeCharacters: o.WholeCharacters}
	for last := !o.Follow || handle == nil; err == nil; last = handle.awaitEnd(followMillis) {
		if err = reader.CopyNew(stdout, stderr); last {
			break
		}
	}
	if hasEnded := o.Follow || handle == nil; hasEnded && err == nil {
		err = reader.Flush(stdout, stderr)
	}
	switch job, _ := b.Job(id); { // the box may be gone by now
	case job.LogError != "":
		loss = event.LogWriteFailed{Cause: job.LogError}
	case reader.Skipped || reader.Outrun:
		loss = event.LogRotated{}
	}
	return reader.NextOffset(), loss, err
}
