package main

import (
	"fmt"
	"io"

	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

func runCode(c *boxCall) error {
	return c.withResult(func() (result.Result, error) {
		source, err := c.readCode()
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

// readCode does not wait for code to be typed after a bare --restart on a terminal.
func (c *boxCall) readCode() (string, error) {
	if len(c.Operands) == 0 && c.Bool("restart") && stdio.IsTerminal(0) {
		return "", nil
	}
	return c.operandOrStdin("code")
}

// operandOrStdin returns the first operand, or stdin if that is absent or "-". what names the text in an error.
func (c *boxCall) operandOrStdin(what string) (string, error) {
	if operand := c.Operand(0, "-"); operand != "-" {
		return operand, nil
	}
	text, err := io.ReadAll(io.LimitReader(stdio.File(0), maxScript+1))
	if len(text) > maxScript {
		err = fmt.Errorf("it is larger than the limit of %d bytes", maxScript)
	}
	if err != nil {
		return "", fmt.Errorf("read the %s: %w", what, err)
	}
	return string(text), nil
}
