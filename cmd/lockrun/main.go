// These save the Go runtime from reading its cgroup and naming its mappings, on every start.
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
//go:debug decoratemappings=0

// Command lockrun runs untrusted code in a sandbox, directly or as an OCI runtime.
package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/lockrun/lockrun/internal/box/keeper"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/hostcheck"
	"github.com/lockrun/lockrun/internal/sandbox/privatedir"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/internal/sys/display"
)

func main() {
	growStack(0)
	if err := cmp.Or(redirectMessages(), checkDescriptors()); err != nil {
		os.Exit(statusOf(err))
	}
	args := os.Args[1:]
	switch {
	case isRuntimeCall(args):
		os.Exit(runtimeMain(args))
	case len(args) > 0 && args[0] == "check":
		os.Exit(checkMain(args[1:]))
	case len(args) > 0 && args[0] == "box":
		os.Exit(boxMain(args[1:]))
	case len(args) == 2 && args[0] == keeper.Flag:
		os.Exit(statusOf(keeper.Run(args[1])))
	case len(args) > 0 && args[0] == "image":
		os.Exit(imageMain(args[1:]))
	case len(args) > 0 && args[0] == "changes":
		os.Exit(changesMain(args[1:]))
	case len(args) == 2 && args[0] == privatedir.RemoveFlag:
		os.Exit(statusOf(privatedir.RemoveAbandoned(args[1])))
	case len(args) > 1 && args[0] == hostcheck.TrialFlag:
		os.Exit(statusOf(hostcheck.RunTrial(args[1:])))
	case len(args) == 3 && args[0] == asowner.Flag:
		os.Exit(statusOf(asowner.Serve(args[1], args[2])))
	default:
		os.Exit(directMain(args))
	}
}

// statusOf tells the user of an error, and returns lockrun's exit status.
func statusOf(err error) int {
	if err == nil {
		return 0
	}
	say.Emit(event.Failure{Err: err})
	return result.ExitSetup
}

// say gives the user one line on stderr. Names from a sandbox cannot add lines or terminal escapes to it.
var say event.Sink = func(e event.Event) {
	message := e.Message()
	fmt.Fprintln(messages, "lockrun: "+oneLine(message))
}

// oneLine makes a message printable, and cuts the middle out of one that quotes too much.
func oneLine(message string) string {
	const keep = 8 << 10
	if len(message) > 2*keep {
		message = message[:keep] + " [...] " + message[len(message)-keep:]
	}
	return printable(message)
}

func printable(text string) string { return display.Printable(text) }
