package boxdir

import (
	"cmp"
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

const jobFile = "job.json"

// The states of a job.
const (
	JobRunning = "running"
	JobExited  = "exited"
)

// Job is the record of a command that runs in the background.
type Job struct {
	ID       string    `json:"id"`
	Command  []string  `json:"command"`
	Terminal bool      `json:"tty"`
	State    string    `json:"state"`
	Started  time.Time `json:"started"`
	// Result is nil while it runs.
	Result *result.Result `json:"result"`
	// Message says why it ended, if lockrun knows more than the status tells.
	Message string `json:"message,omitempty"`
	// LogError says why some of its output could not be logged.
	LogError string `json:"log_error,omitempty"`
}

// JobDir returns the directory of a job's record and log.
func (d Dir) JobDir(id string) string { return d.Entry(jobsDir) + "/" + id }

// JobNumbers returns the jobs' IDs as numbers, oldest first.
func (d Dir) JobNumbers() (numbers []int) {
	entries, _ := os.ReadDir(d.Entry(jobsDir))
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// ReadJob returns a job's record. The id may be any text from the user.
func (d Dir) ReadJob(id string) (job Job, err error) {
	if _, err = strconv.ParseUint(id, 10, 31); err == nil {
		var text []byte
		if text, err = os.ReadFile(d.JobDir(id) + "/" + jobFile); err == nil {
			err = json.Unmarshal(text, &job)
		}
	}
	if err != nil {
		return job, protocol.Errorf(protocol.NoSuchJob, "box %s has no job %q", d.Name, id)
	}
	return job, nil
}

// WriteJob replaces a job's record, even if the job has filled the disk.
func (d Dir) WriteJob(job Job) error {
	text, err := json.Marshal(job)
	if err != nil {
		return err
	}
	path := d.JobDir(job.ID) + "/" + jobFile
	if err = WriteFile(path, text, fstree.NoSync); err == nil {
		return nil
	}
	// Overwrite the job's first record in place. That is shorter, and its block has room to spare.
	file, openErr := os.OpenFile(path, os.O_WRONLY, 0)
	if openErr != nil {
		return err
	}
	_, err = file.Write(text)
	return cmp.Or(err, file.Close())
}
