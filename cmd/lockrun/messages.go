package main

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/stdio"
)

// messages is where lockrun's own lines go.
var messages = stdio.File(2)

// redirectMessages lets a calling program keep lockrun's lines apart from the command's stderr,
// where the command could forge them. No child inherits the variable or the descriptor.
func redirectMessages() error {
	const variable = "LOCKRUN_MESSAGE_FD"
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
	if messages = stdio.File(fd); fd > 2 {
		unix.CloseOnExec(int(fd))
	}
	return os.Unsetenv(variable)
}
