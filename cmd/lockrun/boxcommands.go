package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/lockrun/lockrun/internal/box"
	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

const maxScript = 8 << 20

// withResult makes a command's exit status lockrun's own, and writes its result or failure to any --result file.
func (c *boxCall) withResult(run func() (result.Result, error)) error {
	var file *result.File
	if c.options.Result != "" {
		var err error
		if file, err = result.OpenFile(c.options.Result); err != nil {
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

// failWithResult writes an error to any --result file, and returns it.
func (c *boxCall) failWithResult(err error) error {
	return c.withResult(func() (result.Result, error) { return result.Result{}, err })
}

func startShell(c *boxCall) error {
	return c.withResult(func() (result.Result, error) { return c.box.Shell(c.options) })
}

func execInBox(c *boxCall) error {
	if c.options.Terminal && !c.Bool("detach") {
		c.options.Env = c.box.WithTerminalVariables(c.Operands, c.options.Env)
	}
	if !c.Bool("detach") {
		return c.withResult(func() (result.Result, error) { return c.box.Exec(c.Operands, c.options) })
	}
	if c.options.Result != "" {
		return c.failWithResult(errors.New("a job has no result yet; give --result to lockrun box wait"))
	}
	id, failure, err := c.box.Detach(c.Operands, c.options)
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
	return printJSON(job)
}

func runInShell(c *boxCall) error {
	return c.withResult(func() (result.Result, error) {
		script, err := c.operandOrStdin("script")
		if err != nil {
			return result.Result{}, err
		}
		return c.box.Sh(script, c.options)
	})
}

func listJobs(c *boxCall) error {
	jobs, err := c.box.Jobs()
	if err != nil {
		return err
	} else if c.json {
		return printJSON(jobs)
	}
	table := newTable()
	fmt.Fprintln(table, "JOB\tSTATE\tSTATUS\tCOMMAND")
	for _, job := range jobs {
		status := "-"
		if job.Result != nil {
			status = strconv.Itoa(job.Result.ExitCode)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.200s\n", job.ID, job.State, status, display.Printable(strings.Join(job.Command, " ")))
	}
	return table.Flush()
}

func printLogs(c *boxCall) error {
	o := box.LogOptions{Follow: c.Bool("follow"), WholeCharacters: c.json && !c.Bool("raw")}
	if err := cli.Convert(c.Call, "since", &o.Since, parseOffset); err != nil {
		return err
	}
	if o.WholeCharacters {
		var stdout, stderr, both strings.Builder
		next, loss, err := c.box.CopyLog(c.Operands[0], o, io.MultiWriter(&stdout, &both), io.MultiWriter(&stderr, &both))
		if err != nil {
			return err
		}
		return printJSON(map[string]any{
			"stdout": stdout.String(), "stderr": stderr.String(), "output": both.String(), "output_truncated": loss != nil, "next_offset": next,
		})
	}
	_, loss, err := c.box.CopyLog(c.Operands[0], o, os.Stdout, os.Stderr)
	if loss != nil {
		events.Emit(loss)
	}
	return err
}

func parseOffset(text string) (int64, error) {
	offset, err := strconv.ParseInt(text, 10, 64)
	if err != nil || offset < 0 {
		return 0, errors.New("want a number of bytes, such as the next_offset from --json")
	}
	return offset, nil
}

func resizeJob(c *boxCall) error {
	first, second, _ := strings.Cut(strings.ToLower(c.Operands[1]), "x")
	columns, columnsErr := strconv.ParseUint(first, 10, 16)
	rows, rowsErr := strconv.ParseUint(second, 10, 16)
	if columnsErr != nil || rowsErr != nil || columns == 0 || rows == 0 {
		return fmt.Errorf("%q is no terminal's size: want COLSxROWS, each from 1 to 65535, such as 120x40", c.Operands[1])
	}
	return c.box.Resize(c.Operands[0], uint16(columns), uint16(rows))
}

func sendToJob(c *boxCall) error {
	var input io.Reader = stdio.File(0)
	if len(c.Operands) > 1 {
		input = strings.NewReader(strings.TrimSuffix(c.Operands[1], "\n") + "\n")
	} else if c.Bool("eof") && stdio.IsTerminal(0) {
		input = strings.NewReader("")
	}
	return c.box.Send(c.Operands[0], input, c.Bool("eof"))
}

func waitForJob(c *boxCall) error {
	return c.withResult(func() (result.Result, error) {
		job, err := c.box.Wait(c.Operands[0], c.options.Timeout)
		if err == nil && c.json {
			err = printJSON(job)
		}
		if job.Message != "" {
			events.Emit(event.Relayed{Text: job.Message})
		}
		if job.Result != nil {
			result.ReportDenials(job.Result.Denied, job.Result.MayHaveBeenDenied(), true, events)
		}
		if err != nil || job.Result != nil {
			return *cmp.Or(job.Result, &result.Result{}), err
		}
		waiting := result.Failure(fmt.Errorf("job %s is still running after %v", job.ID, c.options.Timeout))
		waiting.Reason, waiting.ExitCode = "timeout", result.ExitTimeout
		events.Emit(event.Failure{Err: waiting.Err})
		return waiting, nil
	})
}

func killJob(c *boxCall) error {
	signal, err := parseSignal(c.Operand(1, c.ValueOr("signal", "KILL")))
	if err != nil {
		return err
	}
	return c.box.Kill(c.Operands[0], signal)
}

func publishPort(c *boxCall) error {
	if c.Bool("close") {
		return c.describeUnless(c.box.ClosePort(c.Operands[0]))
	}
	address, err := c.box.Port(c.Operands[0])
	if err != nil {
		return err
	}
	return printEither(c.Call, box.DescribeAddress(address), fmt.Sprint(address))
}
