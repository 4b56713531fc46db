package sandbox

import (
	"slices"
	"strings"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// Package limits measures the private space. This file has what else --disk needs: the messages, and a box's
// means of refusing writes while it is full.

// storeSize counts the files that the sandbox holds open with no name, too.
func (s *sandbox) storeSize() (int64, error) {
	size, err := s.Store.Size()
	if top := s.processes.Pid(); top != 0 {
		size += proctree.Beneath(top).DeletedFiles(func(path string) bool {
			return hostpath.Within(path, s.Store.Dir) || !s.IsSharedWritable(path)
		})
	}
	return size, err
}

// reachedDisk reports whether an execution that has ended reached --disk, or took the sandbox past it.
func (e *Execution) reachedDisk(failed bool) bool {
	if !failed && e.canOnlyDelete {
		return false
	}
	reached, isOver := e.sandbox.watcher.CheckDisk(e.mark, failed)
	if isOver && !failed {
		e.events.Emit(event.DiskOvershot{Limit: e.sandbox.Limits.Policy().Disk, InBox: e.sandbox.IsBox})
	}
	if !isOver && e.canOnlyDelete {
		e.events.Emit(event.CouldOnlyDelete{})
	}
	return reached
}

// limitWrites enforces --disk on a box's command, and returns any rulesets that it must take for that.
// RLIMIT_FSIZE knows no paths, and would cap shared files too, so a box with a --write path has Landlock instead.
func (s *sandbox) limitWrites(process *specs.Process, isFull bool) []*landlock.Ruleset {
	if s.Policy.WritesToHost() {
		if isFull && landlock.KernelABI() > 0 {
			return []*landlock.Ruleset{s.deleteOnly()}
		}
		return nil
	}
	var own unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_FSIZE, &own)
	limit := min(uint64(s.Limits.Policy().Disk), own.Cur) // no one file can pass the cap between two samples
	if isFull {
		limit = 0
	}
	process.Rlimits = append(slices.Clip(process.Rlimits), specs.POSIXRlimit{Type: "RLIMIT_FSIZE", Soft: limit, Hard: limit})
	return nil
}

// reportRefusedRenames is for Landlock ABI 1, where [sandbox.deleteOnly] may be the one ruleset that a command takes.
func (e *Execution) reportRefusedRenames() {
	s := e.sandbox
	if e.canOnlyDelete && s.Policy.WritesToHost() && landlock.KernelABI() == 1 && len(s.isolation.Rulesets()) == 0 {
		e.weaknesses = append(e.weaknesses, event.RenamesRefused{})
		e.events.Emit(event.Degraded{Weaknesses: []event.Event{event.RenamesRefused{}}})
	}
}

// allocationCheck stands in for RLIMIT_FSIZE in a box with namespaces and a --write path, where one
// fallocate could otherwise take any amount between two samples. It returns nil for any other sandbox.
func (s *sandbox) allocationCheck() func(path string, bytes int64) bool {
	if !s.IsBox || !s.Policy.WritesToHost() || !s.Limits.DiskAsked() {
		return nil
	}
	return func(path string, bytes int64) bool {
		inMemory := hostpath.Within(path, "/dev/shm") || strings.HasPrefix(path, "/memfd:")
		return inMemory || s.IsSharedWritable(path) || s.watcher.AdmitAllocation(bytes)
	}
}

// watchAllocations has a broker make the allocationCheck, for a command that has no other broker.
func (s *sandbox) watchAllocations(profile *seccomp.Filter, command isolation.Command) (*seccomp.Filter, func(listener int) error) {
	config := broker.Config{Observer: command.Observer, HasRoom: command.HasRoom}
	return profile.WithNotifications([]string{"fallocate"}), func(listener int) error { return s.allocationBrokers.Start(listener, config) }
}

// deleteOnly refuses to write or create files in a box's stored directories. It only takes away from
// the box's own ruleset, so its rules can be broad.
func (s *sandbox) deleteOnly() *landlock.Ruleset {
	const adding = ll.AccessFSWriteFile | ll.AccessFSMakeDir | ll.AccessFSMakeReg | ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeSym
	// Any ruleset refuses moves between directories unless it allows them.
	handled := (adding | landlock.Refer) & landlock.AllAccess(landlock.KernelABI())
	ruleset := &landlock.Ruleset{HandledFS: handled, Paths: []landlock.PathRule{{Path: "/", Access: landlock.Refer}}}
	writable := append([]string{"/dev/pts", "/dev/ptmx", "/dev/shm", "/proc"}, landlock.PlainDevices...)
	for _, m := range s.View.Mounts {
		if m.Kind == view.Write {
			writable = append(writable, m.Dest)
		}
	}
	for _, path := range writable {
		ruleset.Paths = append(ruleset.Paths, landlock.PathRule{Path: path, Access: handled, Optional: true})
	}
	return ruleset
}
