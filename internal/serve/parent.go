package serve

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// parent is the process that started the server, which is the client.
type parent struct {
	pid int
	// uid is the effective one, which its directory in /proc has for an owner.
	uid uint32
}

func findParent() parent {
	pid := unix.Getppid()
	var dir unix.Stat_t
	_ = unix.Stat(fmt.Sprint("/proc/", pid), &dir) // a parent outside this pid namespace never seems to change
	return parent{pid, dir.Uid}
}

// check keeps a client that gives up root from keeping it through the server.
func (p parent) check() error {
	if findParent() != p {
		return errors.New("the process that started this server has changed its user, or ended; start another server")
	}
	return nil
}

// adoptUmask takes the client's, which the client itself could read only by changing it under its other threads.
func (p parent) adoptUmask() {
	_, rest, _ := strings.Cut(textfile.Kernel(fmt.Sprintf("/proc/%d/status", p.pid)), "\nUmask:\t")
	text, _, _ := strings.Cut(rest, "\n")
	if mask, err := strconv.ParseUint(text, 8, 9); err == nil {
		unix.Umask(int(mask))
	}
}
