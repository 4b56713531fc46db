package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/lockrun/lockrun/internal/box"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

const maxScript = 8 << 20

// withResult takes a command's exit status for lockrun's, and writes its result or failure to any --result file.
func (c *boxCall) withResult(run func() (result.Result, error)) error {
	var file *result.File
	if c.Result != "" {
		var err error
		if file, err = result.OpenFile(c.Result); err != nil {
			return err
		}
	}
	outcome, err := run()
	if err != nil {
		outcome = result.Failure(err)
	}
	if c.status = outcome.ExitCode; file != nil {
		return cmp.Or(err, file.Write(outcome))
	}
	return err
}

func execInBox(c *boxCall) error {
	if !c.detach {
		return c.withResult(func() (result.Result, error) { return c.box.Exec(c.args, c.Options) })
	}
	if c.Result != "" {
		return c.withResult(func() (result.Result, error) {
			return result.Result{}, errors.New("a job has no result yet; give --result to lockrun box wait")
		})
	}
	id, failure, err := c.box.Detach(c.args, c.Options)
	if c.status = failure.ExitCode; id == "" {
		return err
	}
	if !c.json {
		_, err = fmt.Println(id)
		return err
	}
	job, err := c.box.Job(id)
	if err != nil {
		return err
	}
	return printJSON(job, "  ")
}

func runInShell(c *boxCall) error {
	return c.withResult(func() (result.Result, error) {
		if len(c.args) > 0 && c.args[0] != "-" {
			return c.box.Sh(c.args[0], c.Options)
		}
		script, err := io.ReadAll(io.LimitReader(stdio.File(0), maxScript+1))
		if len(script) > maxScript {
			err = fmt.Errorf("it is past the limit of %d bytes", maxScript)
		}
		if err != nil {
			return result.Result{}, fmt.Errorf("read the script: %w", err)
		}
		return c.box.Sh(string(script), c.Options)
	})
}

func listJobs(c *boxCall) error {
	jobs, err := c.box.Jobs()
	if err != nil {
		return err
	} else if c.json {
		return printJSON(jobs, "  ")
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "JOB\tSTATE\tSTATUS\tCOMMAND")
	for _, job := range jobs {
		status := "-"
		if job.Result != nil {
			status = strconv.Itoa(job.Result.ExitCode)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.200s\n", job.ID, job.State, status, printable(strings.Join(job.Command, " ")))
	}
	return table.Flush()
}

func printLogs(c *boxCall) error {
	if c.json && !c.raw {
		var stdout, stderr bytes.Buffer
		loss, err := c.box.CopyLog(c.args[0], c.follow, &stdout, &stderr)
		if err != nil {
			return err
		}
		return printJSON(map[string]any{"stdout": stdout.String(), "stderr": stderr.String(), "output_truncated": loss != nil}, "  ")
	}
	loss, err := c.box.CopyLog(c.args[0], c.follow, os.Stdout, os.Stderr)
	if loss != nil {
		say.Emit(loss)
	}
	return err
}

func sendToJob(c *boxCall) error {
	var input io.Reader = stdio.File(0)
	if len(c.args) > 1 {
		input = strings.NewReader(strings.TrimSuffix(c.args[1], "\n") + "\n")
	} else if c.eof && stdio.IsTerminal(0) {
		input = strings.NewReader("")
	}
	return c.box.Send(c.args[0], input, c.eof)
}

func waitForJob(c *boxCall) error {
	return c.withResult(func() (result.Result, error) {
		job, err := c.box.Wait(c.args[0], c.Timeout)
		if err == nil && c.json {
			err = printJSON(job, "  ")
		}
		if job.Message != "" {
			say.Emit(event.Relayed{Text: job.Message})
		}
		if err != nil || job.Result != nil {
			return *cmp.Or(job.Result, &result.Result{}), err
		}
		waiting := result.Failure(fmt.Errorf("job %s is still running after %v", job.ID, c.Timeout))
		waiting.Reason, waiting.ExitCode = "timeout", result.ExitTimeout
		say.Emit(event.Failure{Err: waiting.Err})
		return waiting, nil
	})
}

func killJob(c *boxCall) error {
	signal, err := parseSignal(c.arg(1, c.signal))
	if err != nil {
		return err
	}
	return c.box.Kill(c.args[0], signal)
}

func printPort(c *boxCall) error {
	address, err := c.box.Port(c.args[0])
	if err != nil {
		return err
	} else if c.json {
		return printJSON(box.DescribeAddress(address), "  ")
	}
	_, err = fmt.Println(address)
	return err
}
