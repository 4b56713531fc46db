// Package dirmove lets a sandbox rename the directories of an overlay's lower layer.
//
// Mounted in a user namespace, overlayfs has no redirect_dir, and answers such a rename with EXDEV. So a
// seccomp filter holds each rename while lockrun puts, in the directory's place, an equal one that lies
// wholly in the upper layer. The kernel then carries out the call as it was made, with all its checks.
//
// The work is done with the caller's ids and no capabilities, through descriptors that never leave the
// overlay. Where it cannot be done, the tree keeps its entries and the caller gets the kernel's EXDEV.
package dirmove

import (
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/seccomp"
)

// Mover serves one sandbox. Its zero value knows no overlay, and adds no filter.
type Mover struct {
	mounts  []uint64
	brokers broker.Group
	// busy keeps the commands of a box from rebuilding the same tree at once.
	busy sync.Mutex
}

// Add takes a descriptor of an overlay as the sandbox has it mounted, and closes it. It comes before any command.
func (m *Mover) Add(overlay int) error {
	defer unix.Close(overlay)
	stat, err := describe(overlay)
	if err == nil {
		m.mounts = append(m.mounts, stat.Mnt_id)
	}
	return err
}

// Filter returns the filter to load for a profile, and what takes its listener.
func (m *Mover) Filter(profile *seccomp.Filter) (*seccomp.Filter, func(listener int) error) {
	if len(m.mounts) == 0 {
		return profile, nil
	}
	watchers := map[string]func(broker.Held){
		"rename":    func(h broker.Held) { m.prepare(h, argument{unix.AT_FDCWD, 0}, argument{unix.AT_FDCWD, 1}, 0) },
		"renameat":  func(h broker.Held) { m.prepare(h, argument{h.Int(0), 1}, argument{h.Int(2), 3}, 0) },
		"renameat2": func(h broker.Held) { m.prepare(h, argument{h.Int(0), 1}, argument{h.Int(2), 3}, h.Int(4)) },
	}
	return profile.Watched(slices.Sorted(maps.Keys(watchers))), func(listener int) error {
		return m.brokers.Start(listener, broker.Config{Watchers: watchers})
	}
}

// WaitIdle returns once no directory is half rebuilt. It is for a sandbox whose processes are frozen.
func (m *Mover) WaitIdle() {
	m.busy.Lock()
	defer m.busy.Unlock()
}

// Stop is [Mover.WaitIdle] for good: renames fail from then on.
func (m *Mover) Stop() { m.brokers.Stop() }

// prepare reports no error: the caller learns of one from the kernel.
func (m *Mover) prepare(h broker.Held, from, to argument, flags int) {
	source, err := from.read(h)
	if err != nil {
		return
	}
	defer source.close()
	exchange := flags == unix.RENAME_EXCHANGE
	if !exchange && (flags&^unix.RENAME_NOREPLACE != 0 || !m.isOverlayDir(source)) {
		return
	}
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
	who.act(func() {
		ends, err := openEnds(source, target)
		if err != nil {
			return
		}
		defer ends.close()
		if !slices.Contains(m.mounts, ends[0].mount) || !ends.couldSucceed(flags) {
			return
		}
		if raise(who, h.IsWaiting, ends[0]) == nil && exchange {
			_ = raise(who, h.IsWaiting, ends[1])
		}
	})
}

// isOverlayDir is all that the rename of a file costs.
func (m *Mover) isOverlayDir(p path) bool {
	fd, err := p.open(p.dir+p.name, unix.O_NOFOLLOW)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	stat, err := describe(fd)
	return err == nil && slices.Contains(m.mounts, stat.Mnt_id)
}
