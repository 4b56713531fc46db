package dirmove

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
)

// caller is the thread that asked for a rename, with its ids as lockrun sees them.
type caller struct {
	uid, gid int
	groups   []int
	// maxFileSize is its RLIMIT_FSIZE, which also applies to the files that are copied up for it.
	maxFileSize uint64
}

func readCaller(h broker.Notification) (caller, error) {
	var limit unix.Rlimit
	if err := unix.Prlimit(h.Thread(), unix.RLIMIT_FSIZE, nil, &limit); err != nil {
		return caller{}, err
	}
	status, err := os.ReadFile(h.Proc("status"))
	if err != nil {
		return caller{}, err
	}
	c, err := parseStatus(string(status))
	c.maxFileSize = limit.Cur
	return c, err
}

// parseStatus takes the filesystem ids and the groups from the text of /proc/PID/status.
func parseStatus(status string) (caller, error) {
	const filesystemID = 3
	uids, gids := statusNumbers(status, "Uid"), statusNumbers(status, "Gid")
	if len(uids) <= filesystemID || len(gids) <= filesystemID {
		return caller{}, errors.New("the caller's status has no ids")
	}
	return caller{uid: uids[filesystemID], gid: gids[filesystemID], groups: statusNumbers(status, "Groups")}, nil
}

// statusNumbers reads the line that starts with key. A process cannot forge one, since the kernel escapes a newline in its name.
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
func (c caller) canChmod(dir fstree.Entry) bool {
	gid := int(dir.GID)
	return int(dir.UID) == c.uid && (dir.Mode&unix.S_ISGID == 0 || gid == c.gid || slices.Contains(c.groups, gid))
}

// runAs does work on a thread that has the caller's ids and no capabilities, or does nothing if lockrun cannot take those ids.
func (c caller) runAs(work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		header, original := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		groups, err := unix.Getgroups()
		if err != nil || unix.Capget(&header, &original[0]) != nil {
			return
		}
		lowered := original
		lowered[0].Effective, lowered[1].Effective = 0, 0
		if c.setThreadIDs() && unix.Capset(&header, &lowered[0]) == nil {
			work()
		}
		// Changing ids takes capabilities, and itself changes them. A thread left locked is never used again.
		own := caller{uid: os.Geteuid(), gid: os.Getegid(), groups: groups}
		if unix.Capset(&header, &original[0]) == nil && own.setThreadIDs() && unix.Capset(&header, &original[0]) == nil {
			runtime.UnlockOSThread()
		}
	}()
	<-done
}

// setThreadIDs gives the caller's filesystem ids and groups to this thread alone.
func (c caller) setThreadIDs() bool {
	groups, err := unix.Getgroups()
	if err != nil {
		return false
	}
	// An ordinary user cannot drop groups, and lockrun then has none that the user lacks.
	if !slices.Equal(groups, c.groups) && unix.Setgroups(c.groups) != nil && os.Geteuid() == 0 {
		return false
	}
	_, _ = unix.SetfsgidRetGid(c.gid)
	_, _ = unix.SetfsuidRetUid(c.uid)
	gid, _ := unix.SetfsgidRetGid(-1) // these calls report no failure
	uid, _ := unix.SetfsuidRetUid(-1)
	return uid == c.uid && gid == c.gid
}
