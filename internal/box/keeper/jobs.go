package keeper

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/joblog"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/stdio"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	// keptJobs is how many jobs keep their record and log once they have ended.
	keptJobs       = 256
	defaultLogSize = 1 << 20
)

// jobTable has the running jobs, by ID.
type jobTable struct {
	mutex   sync.Mutex
	running map[string]*runningJob
}

type runningJob struct {
	*sandbox.Running
	log *joblog.Writer
	// ended is an eventfd that becomes readable once the job's record has its result.
	ended int
	// The table's mutex guards input and waiters. The waiters are sent the job's last record.
	input   jobInput
	waiters map[*protocol.Conn]bool

	// terminal is a copy of its pty's master, or -1.
	terminal int

	outputs []*stdio.Output
	order   *stdio.Order
	// stopLogging returns once the job's last output is in its log.
	stopLogging func()
}

// nextID makes the directory of a new job, and removes those of the oldest that have ended.
func (t *jobTable) nextID(dir boxdir.Dir) (id string, err error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	numbers := append([]int{0}, dir.JobNumbers()...)
	for _, number := range numbers[1:max(len(numbers)-keptJobs-len(t.running), 1)] {
		if t.running[strconv.Itoa(number)] == nil {
			logError(os.RemoveAll(dir.JobDir(strconv.Itoa(number))))
		}
	}
	id = strconv.Itoa(numbers[len(numbers)-1] + 1)
	return id, textfile.Plain(os.MkdirAll(dir.JobDir(id), 0o700))
}

func (k *keeper) startJob(caller *protocol.Conn, request protocol.Command) (_ protocol.Fields, err error) {
	record := boxdir.Job{Command: request.Args, Terminal: request.Terminal, State: boxdir.JobRunning, Started: time.Now().UTC()}
	if record.ID, err = k.jobs.nextID(k.dir); err != nil {
		return nil, err
	}
	k.life.commandBegins()
	job := &runningJob{
		log:     joblog.NewWriter(k.dir.JobDir(record.ID), cmp.Or(request.MaxOutput, k.currentPolicy().MaxOutput, defaultLogSize)),
		waiters: map[*protocol.Conn]bool{},
	}
	p, err := k.launchJob(job, k.commandFor(request, caller.Notify)) // events after the caller has gone are dropped
	if err != nil {
		defer k.life.commandEnds(nil)
		_ = os.RemoveAll(k.dir.JobDir(record.ID))
		if failure, ok := errors.AsType[commandError](err); ok {
			return outcomeFields(request, failure.outcome), nil
		}
		return nil, err
	}
	err = job.connect(p, request.Terminal)
	k.jobs.mutex.Lock()
	k.jobs.running[record.ID] = job
	k.jobs.mutex.Unlock()
	if err = cmp.Or(err, k.dir.WriteJob(record)); err != nil {
		job.Kill()
	}
	done := k.use()
	go func() {
		defer done()
		k.finishJob(job, record, job.Wait())
	}()
	return protocol.Fields{}.With(protocol.FieldJob, record.ID), err
}

func (k *keeper) launchJob(job *runningJob, command sandbox.Command) (p *process, err error) {
	if job.ended, err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
		return nil, fmt.Errorf("start a job: %w", err)
	}
	p, err = k.launch(command, pipeOptions{input: true, outputs: 2, watch: func(outputs []int) (err error) {
		job.order, err = stdio.WatchOrder(outputs)
		return err
	}})
	if err != nil {
		job.order.Close()
		unix.Close(job.ended)
	}
	return p, err
}

// connect starts to log the job's output, and to take its input. Even after an error, the job must be finished.
func (job *runningJob) connect(p *process, hasTerminal bool) error {
	var inputErr, logErr error
	job.Running, job.input, job.terminal = p.Running, jobInput{fd: p.input}, -1
	if hasTerminal {
		job.input, inputErr = terminalInput(p.outputs[0])
		job.terminal = stdio.Duplicate(p.outputs[0])
	}
	for i, fd := range p.outputs {
		job.outputs = append(job.outputs, &stdio.Output{FD: fd, To: job.log.Stream(i + 1)})
	}
	job.stopLogging, logErr = stdio.PumpInBackground(job.outputs, job.order)
	return cmp.Or(inputErr, logErr)
}

// finishJob records how a job ended, and tells those who wait for it.
func (k *keeper) finishJob(job *runningJob, record boxdir.Job, outcome result.Result) {
	job.stopLogging()
	job.order.Close()
	job.log.Close()
	discard(stdio.OpenFDs(job.outputs)...)
	record.State, record.Result = boxdir.JobExited, &outcome
	record.Message, record.LogError = outcome.Explanation, job.log.Failure()
	outcome.OutputTruncated = outcome.SetTruncated(job.log.Dropped) || record.LogError != ""
	logError(k.dir.WriteJob(record))

	k.jobs.mutex.Lock()
	defer k.jobs.mutex.Unlock()
	delete(k.jobs.running, record.ID)
	k.life.commandEnds(func() {
		// The waiters get a copy, since the box may be removed before they could read the record.
		// Without the command line, it is too short for a send to block.
		record.Command = nil
		for waiter := range job.waiters {
			text, _ := json.Marshal(record) // it has no value that JSON cannot hold
			_ = waiter.Send(protocol.VerbEnded, protocol.Fields{}.With(protocol.FieldJob, string(text)))
		}
		stdio.Notify(job.ended)
	})
	job.input.close()
	stdio.CloseAll(job.ended, job.terminal)
}

// serveJob answers [protocol.VerbJob]. It stays connected to the caller, which takes a hang-up to mean that the keeper has died.
func (k *keeper) serveJob(caller *protocol.Conn, request protocol.Message) error {
	job, err := k.actOnJob(caller, request)
	if job == nil {
		return err
	}
	if err == nil {
		_, _ = caller.Receive()
	}
	k.jobs.mutex.Lock()
	defer k.jobs.mutex.Unlock()
	delete(job.waiters, caller)
	return err
}

// actOnJob returns nil, and sends no reply, if the job is not running.
func (k *keeper) actOnJob(caller *protocol.Conn, request protocol.Message) (*runningJob, error) {
	k.jobs.mutex.Lock()
	defer k.jobs.mutex.Unlock()
	job := k.jobs.running[request.Get(protocol.FieldJob)]
	switch {
	case job == nil:
		return nil, nil
	case request.Has(protocol.FieldKill):
		job.Blame(event.KilledByVerb{Verb: "kill"})
		job.Kill()
	case request.Has(protocol.FieldSignal):
		job.Signal(unix.Signal(request.Number(protocol.FieldSignal)))
	case request.Has(protocol.FieldCloseInput):
		if err := job.input.end(); err != nil {
			return job, fmt.Errorf("end the job's input: %w", err)
		}
	case request.Has(protocol.FieldWait):
		job.waiters[caller] = true
	}
	fds := []int{job.ended}
	if request.Has(protocol.FieldInput) && job.input.fd >= 0 {
		fds = append(fds, job.input.fd)
	}
	state, _ := k.life.state()
	reply := protocol.Fields{}.WithFlag(protocol.FieldPaused, state == protocol.StatePaused).With(protocol.FieldLogError, job.log.Failure())
	return job, caller.Send(protocol.VerbOK, reply, fds...)
}

// resizeJob answers [protocol.VerbResize]. The kernel tells the job, with SIGWINCH.
func (k *keeper) resizeJob(request protocol.Message) error {
	k.jobs.mutex.Lock()
	defer k.jobs.mutex.Unlock()
	id := request.Get(protocol.FieldJob)
	job := k.jobs.running[id]
	switch {
	case job == nil:
		return fmt.Errorf("job %s of box %s has ended", id, k.dir.Name)
	case job.terminal < 0:
		return fmt.Errorf("job %s of box %s has no terminal; start it with --tty", id, k.dir.Name)
	}
	size := unix.Winsize{Col: uint16(request.Number(protocol.FieldColumns)), Row: uint16(request.Number(protocol.FieldRows))}
	return unix.IoctlSetWinsize(job.terminal, unix.TIOCSWINSZ, &size)
}
