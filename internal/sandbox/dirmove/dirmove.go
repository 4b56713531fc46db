// Package dirmove lets a sandbox rename the directories of an overlay's lower layer.
//
// Mounted in a user namespace, overlayfs has no redirect_dir, and answers such a rename with EXDEV. So a
// seccomp notification pauses each rename while lockrun replaces the directory with an equal one that lies
// wholly in the upper layer. The kernel then carries out the original call, with all its checks.
//
// The work is done with the caller's ids and no capabilities, through descriptors that never leave the
// overlay. Where it cannot be done, the tree keeps its entries and the caller gets the kernel's EXDEV.
//
// link.go uses the same means to keep a new hard link to a lower file from looking like another file.
package dirmove

import (
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/seccomp"
)

// Mover serves one sandbox. Its zero value knows no overlay, and adds no filter.
type Mover struct {
	// mounts has the overlays, by mount id.
	mounts  map[uint64]Overlay
	brokers broker.Group
	// busy keeps the commands of a box from rebuilding the same tree at once.
	busy sync.Mutex
}

// Overlay says where the sandbox has an overlay, and where lockrun has its upper layer.
type Overlay struct{ Inside, Upper string }

// Add takes a descriptor of an overlay as the sandbox has it mounted, and closes it. Call it before any command starts.
func (m *Mover) Add(fd int, overlay Overlay) error {
	defer unix.Close(fd)
	stat, err := fstree.Fstat(fd)
	if m.mounts == nil {
		m.mounts = map[uint64]Overlay{}
	}
	if err == nil {
		m.mounts[stat.MountID] = overlay
	}
	return err
}

func (m *Mover) knows(mount uint64) bool { return m.mounts[mount].Inside != "" }

// Filter returns the filter to load for a profile, and the function that serves its seccomp listener.
// A process can have only one listener, so this one also does the work that config describes.
func (m *Mover) Filter(profile *seccomp.Filter, config broker.Config) (*seccomp.Filter, func(listener int) error) {
	if len(m.mounts) == 0 {
		return profile, nil
	}
	config.Watchers = map[string]func(broker.Notification) error{
		"rename":    func(h broker.Notification) error { return m.prepare(h, plainArguments(), 0) },
		"renameat":  func(h broker.Notification) error { return m.prepare(h, atArguments(h), 0) },
		"renameat2": func(h broker.Notification) error { return m.prepare(h, atArguments(h), h.Int(4)) },
		"link":      func(h broker.Notification) error { return m.prepareLink(h, plainArguments()) },
		"linkat":    func(h broker.Notification) error { return m.prepareLink(h, atArguments(h)) },
	}
	calls := slices.Sorted(maps.Keys(config.Watchers))
	if config.HasRoom != nil {
		calls = append(calls, "fallocate")
	}
	return profile.WithNotifications(calls), func(listener int) error { return m.brokers.Start(listener, config) }
}

// WaitIdle returns once no directory is half rebuilt. It is for a sandbox whose processes are frozen.
func (m *Mover) WaitIdle() {
	m.busy.Lock()
	defer m.busy.Unlock()
}

// Stop waits as [Mover.WaitIdle] does, and makes every later rename fail.
func (m *Mover) Stop() { m.brokers.Stop() }

// prepare copies up the directories of one rename. It reports no error, since the caller gets one from the kernel.
func (m *Mover) prepare(h broker.Notification, paths arguments, flags int) error {
	source, err := paths.from.read(h)
	if err != nil {
		return nil
	}
	defer source.close()
	exchange := flags == unix.RENAME_EXCHANGE
	if !exchange && (flags&^unix.RENAME_NOREPLACE != 0 || !m.isOverlayDir(source)) {
		return nil
	}
	m.withOperands(h, source, paths.to, func(who caller, operands operands) {
		if operands.couldSucceed(flags) && copyUpTree(who, h.IsWaiting, operands[0]) == nil && exchange {
			_ = copyUpTree(who, h.IsWaiting, operands[1])
		}
	})
	return nil
}

// withOperands does work as the caller, if the source is in one of the overlays.
func (m *Mover) withOperands(h broker.Notification, source path, to argument, work func(caller, operands)) {
	target, err := to.read(h)
	if err != nil {
		return
	}
	defer target.close()
	who, err := readCaller(h)
	if err != nil {
		return
	}
	m.busy.Lock()
	defer m.busy.Unlock()
	if !h.IsWaiting() {
		return
	}
	who.runAs(func() {
		operands, err := openOperands(source, target)
		if err != nil {
			return
		}
		defer operands.close()
		if m.knows(operands[0].mount) {
			work(who, operands)
		}
	})
}

// isOverlayDir is checked first, so that the rename of a file costs nothing more.
func (m *Mover) isOverlayDir(p path) bool {
	fd, err := p.open(p.dir+p.name, unix.O_NOFOLLOW)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	stat, err := fstree.Fstat(fd)
	return err == nil && m.knows(stat.MountID)
}
