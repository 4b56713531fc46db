package main

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/serve"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// messages is where lockrun's own lines go.
var messages = stdio.File(2)

// events prints each event as one line. A name from a sandbox cannot add lines or terminal escapes to it.
var events event.Sink = func(e event.Event) { fmt.Fprintln(messages, "lockrun: "+oneLine(e.Message())) }

// statusOf tells the user about an error, and returns lockrun's exit status.
func statusOf(err error) int {
	if err == nil {
		return 0
	}
	events.Emit(event.Failure{Err: err})
	return result.ExitSetup
}

// oneLine makes a message printable, and cuts the middle out of a very long one.
func oneLine(message string) string {
	const keep = 8 << 10
	if len(message) > 2*keep {
		message = message[:keep] + " [...] " + message[len(message)-keep:]
	}
	return display.Printable(message)
}

// redirectMessages lets a calling program receive lockrun's messages apart from the command's stderr,
// where the command could forge them. The program can also learn the order of the command's output.
func redirectMessages() error {
	if err := takeDescriptor(serve.MessageVariable, func(file stdio.File) { messages = file }); err != nil {
		return err
	}
	return takeDescriptor(serve.OrderVariable, stdio.LogOrderTo)
}

// takeDescriptor calls use with the descriptor that a variable names, if it is set. Children inherit neither the descriptor nor the variable.
func takeDescriptor(variable string, use func(stdio.File)) error {
	text := os.Getenv(variable)
	if text == "" {
		return nil
	}
	fd, err := strconv.ParseUint(text, 10, 31)
	flags := 0
	if err == nil {
		flags, err = unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	}
	if err != nil || flags&unix.O_ACCMODE == unix.O_RDONLY {
		return fmt.Errorf("%s=%s: want the number of a descriptor that is open for writing", variable, text)
	}
	if use(stdio.File(fd)); fd > 2 {
		unix.CloseOnExec(int(fd))
	}
	return os.Unsetenv(variable)
}
