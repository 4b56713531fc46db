package main

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// messages is where lockrun's own lines go.
var messages = stdio.File(2)

// redirectMessages lets a calling program keep lockrun's lines apart from the command's stderr,
// where the command could forge them, and learn the order of the command's output.
func redirectMessages() error {
	if err := takeDescriptor("LOCKRUN_MESSAGE_FD", func(file stdio.File) { messages = file }); err != nil {
		return err
	}
	return takeDescriptor("LOCKRUN_ORDER_FD", stdio.LogOrderTo)
}

// takeDescriptor calls use with the descriptor that a variable names, if it is set. No child inherits either.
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
