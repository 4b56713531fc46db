package main

import (
	"errors"
	"fmt"

	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

// singleRunMain is `lockrun [OPTIONS] -- CMD`.
func singleRunMain(args []string) int {
	p, command, err := policy.Parse(args)
	if errors.Is(err, cli.ErrHelp) {
		return help(&cli.Run)
	}
	if err == nil && p.Explain {
		var text string
		if text, err = sandbox.Explain(p, command); err == nil {
			fmt.Print(text)
			return 0
		}
	}
	var resultFile *result.File
	if p.Result != "" {
		var openErr error
		if resultFile, openErr = result.OpenFile(p.Result); err == nil {
			err = openErr
		}
	}

	var outcome result.Result
	if err != nil {
		events.Emit(event.Failure{Err: err})
		outcome = result.Failure(err)
	} else {
		outcome = sandbox.Run(p, command, events)
		result.ReportDenials(outcome.Denied, outcome.MayHaveBeenDenied(), false, events)
	}
	if resultFile != nil {
		if err := resultFile.Write(outcome); err != nil {
			return statusOf(err)
		}
	}
	outcome.PassOnInterrupt()
	return outcome.ExitCode
}
