package dirmove

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox/broker"
)

// caller is who asked for a rename, in lockrun's ids.
type caller struct {
	uid, gid int
	groups   []int
	// largestFile is its RLIMIT_FSIZE, which holds for what it has the overlay copy too.
	largestFile uint64
}

func readCaller(h broker.Held) (caller, error) {
	var limit unix.Rlimit
	if err := unix.Prlimit(h.Thread(), unix.RLIMIT_FSIZE, nil, &limit); err != nil {
		return caller{}, err
	}
	status, err := os.ReadFile(h.Proc("status"))
	if err != nil {
		return caller{}, err
	}
	const filesystemID = 3
	uids, gids := statusNumbers(string(status), "Uid"), statusNumbers(string(status), "Gid")
	if len(uids) <= filesystemID || len(gids) <= filesystemID {
		return caller{}, errors.New("the caller's status has no ids")
	}
	return caller{uids[filesystemID], gids[filesystemID], statusNumbers(string(status), "Groups"), limit.Cur}, nil
}

// statusNumbers reads a line of /proc/PID/status, where the kernel escapes a newline in a process's name.
func statusNumbers(status, key string) (numbers []int) {
	_, rest, _ := strings.Cut(status, "\n"+key+":")
	line, _, _ := strings.Cut(rest, "\n")
	for field := range strings.FieldsSeq(line) {
		number, err := strconv.Atoi(field)
		if err != nil {
			return nil
		}
		numbers = append(numbers, number)
	}
	return numbers
}

// canChmod reports whether the caller can set a directory's mode, and then set it back.
func (c caller) canChmod(stat unix.Statx_t) bool {
	gid := int(stat.Gid)
	return int(stat.Uid) == c.uid && (stat.Mode&unix.S_ISGID == 0 || gid == c.gid || slices.Contains(c.groups, gid))
}

// act does work on a thread that has the caller's ids and no capabilities, if lockrun can have one.
func (c caller) act(work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		header, held := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		groups, err := unix.Getgroups()
		if err != nil || unix.Capget(&header, &held[0]) != nil {
			return
		}
		lowered := held
		lowered[0].Effective, lowered[1].Effective = 0, 0
		if c.takeIDs() && unix.Capset(&header, &lowered[0]) == nil {
			work()
		}
		// Changing ids takes capabilities, and itself changes them. A thread left locked is never used again.
		own := caller{uid: os.Geteuid(), gid: os.Getegid(), groups: groups}
		if unix.Capset(&header, &held[0]) == nil && own.takeIDs() && unix.Capset(&header, &held[0]) == nil {
			runtime.UnlockOSThread()
		}
	}()
	<-done
}

// takeIDs changes this thread alone.
func (c caller) takeIDs() bool {
	groups, err := unix.Getgroups()
	if err != nil {
		return false
	}
	// An ordinary user cannot shed groups, and has none that it does not hold anyway.
	if !slices.Equal(groups, c.groups) && unix.Setgroups(c.groups) != nil && os.Geteuid() == 0 {
		return false
	}
	_, _ = unix.SetfsgidRetGid(c.gid)
	_, _ = unix.SetfsuidRetUid(c.uid)
	gid, _ := unix.SetfsgidRetGid(-1) // these calls report no failure
	uid, _ := unix.SetfsuidRetUid(-1)
	return uid == c.uid && gid == c.gid
}
