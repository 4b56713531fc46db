package main

import (
	"fmt"
	"io"

	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

func runCode(c *boxCall) error {
	return c.withResult(func() (result.Result, error) {
		source, err := c.readSource()
		if err == nil && c.Bool("restart") {
			err = c.box.RestartInterpreter()
		}
		if err != nil {
			return result.Result{}, err
		} else if !c.json {
			return c.box.Code(source, c.options)
		}
		cell, outcome, err := c.box.CaptureCode(source, c.options)
		if err != nil {
			return outcome, err
		}
		return outcome, printJSON(cell)
	})
}

// readSource returns the operand, or else stdin. A bare --restart on a terminal does not wait for code to be typed.
func (c *boxCall) readSource() (string, error) {
	if source := c.Operand(0, "-"); source != "-" {
		return source, nil
	} else if len(c.Operands) == 0 && c.Bool("restart") && stdio.IsTerminal(0) {
		return "", nil
	}
	source, err := io.ReadAll(io.LimitReader(stdio.File(0), maxScript+1))
	if len(source) > maxScript {
		err = fmt.Errorf("it is larger than the limit of %d bytes", maxScript)
	}
	if err != nil {
		return "", fmt.Errorf("read the code: %w", err)
	}
	return string(source), nil
}
