package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/oci"
)

func attachmentFlags(flags *pflag.FlagSet, a *oci.Attachment) {
	flags.StringVar(&a.ConsoleSocket, "console-socket", "", "send the pty's master to the Unix socket at `PATH`")
	flags.StringVar(&a.PidfdSocket, "pidfd-socket", "", "send the process's pidfd to the Unix socket at `PATH`")
	flags.StringVar(&a.PidFile, "pid-file", "", "write the process's id to `FILE`")
	flags.IntVar(&a.PreserveFDs, "preserve-fds", 0, "pass `N` more descriptors, after stdio and $LISTEN_FDS")
}

func createFlags(flags *pflag.FlagSet, options *oci.CreateOptions) {
	flags.StringVarP(&options.Bundle, "bundle", "b", ".", "the `DIR` with config.json")
	flags.BoolVar(&options.NoPivot, "no-pivot", false, "do without pivot_root, which fails on an initramfs")
	flags.BoolVar(&options.NoNewKeyring, "no-new-keyring", false, "keep the caller's session keyring")
	attachmentFlags(flags, &options.Attachment)
}

func defineCreate(flags *pflag.FlagSet) action {
	var options oci.CreateOptions
	createFlags(flags, &options)
	return func(runtime oci.Runtime, args []string) (int, error) {
		options.ID = args[0]
		return 0, failed("create", runtime.Create(options))
	}
}

func defineRun(flags *pflag.FlagSet) action {
	var options oci.RunOptions
	createFlags(flags, &options.CreateOptions)
	flags.BoolVarP(&options.Detach, "detach", "d", false, "return once the container has started")
	flags.BoolVar(&options.Keep, "keep", false, "do not delete the container when it ends")
	flags.BoolVar(&options.NoSubreaper, "no-subreaper", false, "do not adopt orphaned processes")
	return func(runtime oci.Runtime, args []string) (int, error) {
		options.ID = args[0]
		status, err := runtime.Run(options)
		return status, failed("run", err)
	}
}

func failed(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s failed: %w", verb, err)
}

func defineKill(flags *pflag.FlagSet) action {
	all := flags.BoolP("all", "a", false, "signal every process of the container")
	return withContainer(func(c *oci.Container, rest []string) error {
		signal, err := parseSignal(append(rest, "TERM")[0])
		if err != nil {
			return err
		}
		return c.Kill(signal, *all)
	})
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

func defineDelete(flags *pflag.FlagSet) action {
	force := flags.BoolP("force", "f", false, "kill it first if it is running; succeed if it does not exist")
	return func(runtime oci.Runtime, args []string) (int, error) { return 0, runtime.Delete(args[0], *force) }
}
