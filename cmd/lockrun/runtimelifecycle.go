package main

import (
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/oci"
)

// attachment reads the options that connect a new process to its caller.
func (r *runtimeCall) attachment() (oci.Attachment, error) {
	a := oci.Attachment{
		Detach: r.Bool("detach"), ConsoleSocket: r.Value("console-socket"), PidfdSocket: r.Value("pidfd-socket"), PidFile: r.Value("pid-file"),
	}
	err := cli.Convert(r.Call, "preserve-fds", &a.PreserveFDs, func(text string) (int, error) {
		count, err := strconv.ParseInt(text, 0, 0)
		return int(count), err
	})
	return a, err
}

func (r *runtimeCall) createOptions() (oci.CreateOptions, error) {
	attachment, err := r.attachment()
	return oci.CreateOptions{
		ID: r.Operands[0], Bundle: r.ValueOr("bundle", "."), NoPivot: r.Bool("no-pivot"), NoNewKeyring: r.Bool("no-new-keyring"), Attachment: attachment,
	}, err
}

func createContainer(r *runtimeCall) error {
	options, err := r.createOptions()
	if err == nil {
		err = r.runtime.Create(options)
	}
	return failed("create", err)
}

func runContainer(r *runtimeCall) error {
	options, err := r.createOptions()
	if err == nil {
		r.status, err = r.runtime.Run(oci.RunOptions{CreateOptions: options, Keep: r.Bool("keep"), NoSubreaper: r.Bool("no-subreaper")})
	}
	return failed("run", err)
}

// failed words an error as runc does.
func failed(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s failed: %w", verb, err)
}

func killContainer(r *runtimeCall, c *oci.Container) error {
	signal, err := parseSignal(r.Operand(1, "TERM"))
	if err != nil {
		return err
	}
	return c.Kill(signal, r.Bool("all"))
}

func parseSignal(text string) (unix.Signal, error) {
	const lastSignal = 64
	if number, err := strconv.Atoi(text); err == nil && number >= 0 && number <= lastSignal {
		return unix.Signal(number), nil
	}
	if signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG")); signal != 0 {
		return signal, nil
	}
	return 0, fmt.Errorf("unknown signal %q", text)
}
