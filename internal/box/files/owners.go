package files

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"math"

	"golang.org/x/sys/unix"
)

// ownership says whom the entries that are unpacked belong to.
type ownership int

const (
	ownedByUser ownership = iota
	// ownersIfAllowed leaves to the user those that it may not give away, as mv does.
	ownersIfAllowed
	ownersKept
)

// owner is a user and a group, by their ids in the box.
type owner struct{ uid, gid int }

func ownerOf(entry *tar.Header) *owner { return &owner{entry.Uid, entry.Gid} }

// setOwner gives away an entry of a directory, or with no name the descriptor's own file. A nil owner changes nothing.
func (f *FS) setOwner(at any, name string, to *owner) {
	if to == nil || f.owners == ownedByUser {
		return
	}
	args := []any{at, name, uint32(to.uid), uint32(to.gid), unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW}
	if f.owners == ownersKept {
		f.call(unix.SYS_FCHOWNAT, args...)
	} else {
		f.unlessFailed(func() { f.callIgnoringError(unix.SYS_FCHOWNAT, args...) })
	}
}

// ownerChecker returns a visitor that fails for an entry which could not be given its owner. It tries each owner on a file in memory.
func (f *FS) ownerChecker() visitor {
	checked := map[owner]bool{}
	return func(entry *tar.Header, _ io.Reader) error {
		to := ownerOf(entry)
		if f.owners != ownersKept || checked[*to] {
			return nil
		}
		checked[*to] = true
		var err error = unix.EINVAL
		if min(to.uid, to.gid) >= 0 && max(to.uid, to.gid) < math.MaxUint32 {
			trial := f.plan.Call(unix.SYS_MEMFD_CREATE, "owner", unix.MFD_CLOEXEC).Result()
			f.setOwner(trial, "", to)
			f.plan.Close(trial)
			err = f.run()
		}
		switch {
		case errors.Is(err, unix.EINVAL):
			err = explainedError{"the box has no such ids; an ordinary user's has several only with a range in /etc/subuid and /etc/subgid", unix.EPERM}
		case errors.Is(err, unix.EPERM):
			err = explainedError{"this user may not give files away", unix.EPERM}
		}
		if err != nil {
			return errorAt(entry.Name, fmt.Errorf("keep its owner %d:%d: %w", to.uid, to.gid, err))
		}
		return nil
	}
}
