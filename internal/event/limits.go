package event

import (
	"fmt"
	"time"

	"github.com/lockrun/lockrun/internal/sys/bytesize"
)

// TimedOut is a command that --timeout ended.
type TimedOut struct{ Limit time.Duration }

func (e TimedOut) Message() string {
	return fmt.Sprintf("timed out after %v; allow more with -t (--timeout)", e.Limit)
}

// OutOfCPUTime is a command that --cpu-time ended.
type OutOfCPUTime struct{ Limit time.Duration }

func (e OutOfCPUTime) Message() string {
	return fmt.Sprintf("used up %v of CPU time; allow more with --cpu-time", e.Limit)
}

// OutOfMemory is a command that failed after a process was killed for memory.
type OutOfMemory struct {
	// Limit is zero if the memory that ran out was the host's or the caller's.
	Limit int64
	// HiddenFromJava is set where there is neither a cgroup nor a mount that could show the limit.
	HiddenFromJava bool
}

func (e OutOfMemory) Message() string {
	if e.Limit == 0 {
		return "out of memory: the host, or a limit on lockrun's caller, had no more"
	}
	line := fmt.Sprintf("out of memory under a limit of %s; allow more with -m (--memory)", bytesize.Format(e.Limit))
	if e.HiddenFromJava {
		line += "; with no cgroup and no namespaces, Java cannot see the limit, so give it -Xmx"
	}
	return line
}

// OutOfPids is a command that failed after it reached the cap on processes.
type OutOfPids struct {
	Limit int64
	// SetByCaller is set if a limit on lockrun's caller left less than --pids asks.
	SetByCaller bool
}

func (e OutOfPids) Message() string {
	if e.SetByCaller {
		return fmt.Sprintf("reached the cap of %d processes and threads, which is what a limit on lockrun's caller leaves", e.Limit)
	}
	return fmt.Sprintf("reached the cap of %d processes and threads; allow more with --pids", e.Limit)
}

// OutOfDisk is a command that failed after it filled the private space.
type OutOfDisk struct{ Limit int64 }

func (e OutOfDisk) Message() string {
	return fmt.Sprintf("filled the %s of private space; allow more with --disk", bytesize.Format(e.Limit))
}

// DiskOvershot is a command that passed --disk between two samples, and succeeded.
type DiskOvershot struct {
	Limit int64
	InBox bool
}

func (e DiskOvershot) Message() string {
	limit := bytesize.Format(e.Limit)
	if e.InBox {
		return "the box is now past its " + limit + " of private space (--disk), so commands can delete files there but not write"
	}
	return "the command went past the " + limit + " of private space before it could be stopped; allow more with --disk"
}

// CouldOnlyDelete is a failed command that started in a full box, which is no longer full.
type CouldOnlyDelete struct{}

func (CouldOnlyDelete) Message() string {
	return "this command could delete files but not write, since the box was past --disk when it started; the next one can write again"
}

// SupervisorLost is a box's command that died with its supervisor.
type SupervisorLost struct{}

func (SupervisorLost) Message() string {
	return "the command was killed when another process killed its supervisor, or the whole box"
}
