package box

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sys/stdio"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// keptJobs is how many jobs keep their record and log once they have ended.
const keptJobs = 256

// jobTable is the jobs that are running.
type jobTable struct {
	mutex   sync.Mutex
	running map[string]*runningJob
}

type runningJob struct {
	*sandbox.Running
	log   *logWriter
	order *stdio.Order
	// ended becomes readable once the job's record has its result.
	ended int
	// The table's mutex guards input, and waiters, which are to be sent the job's last record.
	input   jobInput
	waiters map[*conn]bool
}

// claim makes the directory of the next job, and removes those of the oldest that have ended.
func (t *jobTable) claim(b *Box) (id string, err error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	numbers := append([]int{0}, b.jobNumbers()...)
	for _, number := range numbers[1:max(len(numbers)-keptJobs-len(t.running), 1)] {
		if t.running[strconv.Itoa(number)] == nil {
			log(os.RemoveAll(b.jobDir(strconv.Itoa(number))))
		}
	}
	id = strconv.Itoa(numbers[len(numbers)-1] + 1)
	return id, textfile.Plain(os.MkdirAll(b.jobDir(id), 0o700))
}

func (k *keeper) writeJob(job Job) error {
	text, err := json.Marshal(job)
	if err != nil {
		return err
	}
	path := k.box.jobDir(job.ID) + "/" + jobFile
	if err = writeFile(path, text, false); err == nil {
		return nil
	}
	// The job may have filled the disk. Its first record, which is shorter, has a block with room to spare.
	file, openErr := os.OpenFile(path, os.O_WRONLY, 0)
	if openErr != nil {
		return err
	}
	_, err = file.Write(text)
	return cmp.Or(err, file.Close())
}

func (k *keeper) startJob(caller *conn, request message) (_ fields, err error) {
	command := k.commandIn(request, caller.say) // once the caller is gone, nothing is said
	job := Job{Command: command.Args, Terminal: command.Terminal, State: Running, Started: time.Now().UTC()}
	if job.ID, err = k.jobs.claim(k.box); err != nil {
		return nil, err
	}
	var events [2]int
	for i := range events {
		if events[i], err = unix.Eventfd(0, unix.EFD_CLOEXEC); err != nil {
			closeAll(events[:i]...)
			_ = os.RemoveAll(k.box.jobDir(job.ID))
			return nil, fmt.Errorf("start a job: %w", err)
		}
	}
	k.count(&k.commands, 1)
	var order *stdio.Order
	running, ends, failure, err := k.launchWatched(command, true, 2, func(outputs []int) (err error) {
		order, err = stdio.WatchOrder(outputs)
		return err
	})
	if running == nil {
		order.Close()
		defer k.count(&k.commands, -1)
		closeAll(events[:]...)
		_ = os.RemoveAll(k.box.jobDir(job.ID))
		if failure != nil {
			return resultFields(request, *failure), nil
		}
		return nil, err
	}
	size := cmp.Or(request.number("max-output"), k.limits.MaxOutput, defaultLogSize)
	started := &runningJob{
		Running: running, log: &logWriter{dir: k.box.jobDir(job.ID), half: (size + 1) / 2}, order: order,
		ended: events[0], input: jobInput{fd: ends[0]}, waiters: map[*conn]bool{},
	}
	if command.Terminal {
		started.input, err = terminalInput(ends[0])
	} else {
		ends = ends[1:]
	}
	k.jobs.mutex.Lock()
	if k.jobs.running == nil {
		k.jobs.running = map[string]*runningJob{}
	}
	k.jobs.running[job.ID] = started
	k.jobs.mutex.Unlock()
	if err = cmp.Or(err, k.writeJob(job)); err != nil {
		running.Kill()
	}
	go k.tendJob(job, started, ends, events[1], k.use())
	return fields{}.with("job", job.ID), err
}

// tendJob logs a job's output until it ends, and records how it did.
func (k *keeper) tendJob(job Job, running *runningJob, outputs []int, exited int, done func()) {
	defer done()
	result := make(chan sandbox.Result)
	go func() {
		ended := running.Wait()
		stdio.Raise(exited)
		result <- ended
	}()
	var streams []*stdio.Stream
	for i, fd := range outputs {
		streams = append(streams, &stdio.Stream{FD: fd, Out: logStream{running.log, byte(i + 1)}})
	}
	running.order.Pump(streams, exited, func() bool { return true })
	running.order.Close()
	job.State, job.Result = Exited, new(<-result)
	job.Message, job.LogError = job.Result.Explanation, running.log.failure()
	job.Result.OutputTruncated = job.Result.SetTruncated(running.log.outgrown) || job.LogError != ""
	running.log.close()
	discard(stillOpen(streams)...)
	log(k.writeJob(job))

	k.jobs.mutex.Lock()
	delete(k.jobs.running, job.ID)
	// The box may be removed before they could read the record. Without the command, it is too short to block.
	job.Command = nil
	for waiter := range running.waiters {
		text, _ := json.Marshal(job) // it has no value that cannot be written
		_ = waiter.send("ended", fields{}.with("job", string(text)))
	}
	k.count(&k.commands, -1)
	stdio.Raise(running.ended)
	running.input.close()
	closeAll(running.ended, exited)
	k.jobs.mutex.Unlock()
}

// serveJob does something to a running job, and passes what says that it has ended, then its input if
// it has one. For a job that is not running it passes nothing.
func (k *keeper) serveJob(caller *conn, request message) {
	if k.actOnJob(caller, request) {
		_, _ = caller.receive() // while the conversation lasts, the caller knows that the keeper does
	}
	k.jobs.mutex.Lock()
	defer k.jobs.mutex.Unlock()
	if job := k.jobs.running[request.get("job")]; job != nil {
		delete(job.waiters, caller)
	}
}

func (k *keeper) actOnJob(caller *conn, request message) bool {
	k.jobs.mutex.Lock()
	defer k.jobs.mutex.Unlock()
	job := k.jobs.running[request.get("job")]
	if job == nil {
		return false
	}
	switch {
	case request.has("kill"):
		job.Blame("by lockrun box kill")
		job.Kill()
	case request.has("signal"):
		job.Signal(unix.Signal(request.number("signal")))
	case request.has("close"):
		if err := job.input.end(); err != nil {
			caller.finish(nil, fmt.Errorf("end the job's input: %w", err))
			return false
		}
	case request.has("wait"):
		job.waiters[caller] = true
	}
	files := []int{job.ended}
	if request.has("input") && job.input.fd >= 0 {
		files = append(files, job.input.fd)
	}
	return caller.send("ok", fields{}.withFlag("paused", k.status().State == Paused).with("log-error", job.log.failure()), files...) == nil
}
