package sandbox

import (
	"fmt"
	"slices"
	"strings"
	"time"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/snapshot"
	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/bytesize"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// gaugeDisk returns the gauge of a store on the host's disk. A single run's is made on the first call,
// with its init as top.
func (s *sandbox) gaugeDisk(top int) *diskGauge {
	l := s.limits
	if l.disk == nil {
		l.initPid.Store(int64(top))
		initPid := func() int { return int(l.initPid.Load()) }
		// No cgroup is frozen, since nothing would thaw it if lockrun were killed.
		bySignal := &freezer{group: &cgroups.Group{}, top: initPid}
		l.disk = s.newDiskGauge(initPid, bySignal.hold)
	}
	return l.disk
}

func (s *sandbox) newDiskGauge(top func() int, freeze func() (func() error, error)) *diskGauge {
	d := &diskGauge{dir: s.store.dir, limit: s.policy.Disk, top: top, freeze: freeze}
	d.filesystem = d.filesystemUsage()
	d.size = func() (int64, error) {
		size, err := s.store.size()
		return size + s.deletedFiles(top()), err
	}
	return d
}

// size leaves out a single run's copies as they began.
func (s *store) size() (int64, error) {
	if !s.lasting {
		return s.privateSize() - s.copied, nil
	}
	size, err := snapshot.Size(s.dir + "/" + FilesDir)
	if err != nil || unix.Access(s.dir+"/"+SharedMemoryDir, unix.F_OK) != nil {
		return size, err
	}
	shared, err := snapshot.Size(s.dir + "/" + SharedMemoryDir)
	return size + shared, err
}

// deletedFiles returns how much of the store the processes beneath top hold open with no name.
func (s *sandbox) deletedFiles(top int) int64 {
	if top == 0 {
		return 0
	}
	return proctree.Beneath(top).DeletedFiles(func(path string) bool {
		return view.Within(path, s.store.dir) || !s.isSharedWritable(path)
	})
}

func (s *sandbox) isSharedWritable(path string) bool {
	cover := s.view.Covering(path)
	return cover != nil && cover.Kind == view.Write
}

// hasRoomFor returns what tells the broker whether a file of the host's may grow by some bytes at once.
func (s *sandbox) hasRoomFor(initPid int) func(path string, bytes int64) bool {
	disk, dir := s.gaugeDisk(initPid), s.store.dir
	return func(path string, bytes int64) bool { return !view.Within(path, dir) || disk.admits(bytes) }
}

// filledDisk reports whether a single run, whose processes are gone, met --disk. A command can pass
// the limit and succeed between two samples, and the user is then told here.
func (s *sandbox) filledDisk(status unix.WaitStatus) bool {
	if !s.limits.samplesDisk {
		return status != 0 && s.isolation.usage().full
	}
	disk := s.gaugeDisk(0)
	s.limits.initPid.Store(0)
	disk.measureIf(func() bool { return status != 0 || disk.isCheap() })
	over := disk.isOver()
	if over && status == 0 {
		s.say.Emit(event.Line(fmt.Sprintf("the command went past the %s of private space before it could be stopped; allow more with --disk", bytesize.Format(s.policy.Disk))))
	}
	return over || status != 0 && (s.isolation.usage().full || disk.hasRefusedSince(time.Time{}))
}

// filledDisk reports whether a span that has ended met --disk, or took the box past it.
func (p *Execution) filledDisk(status unix.WaitStatus) bool {
	w := p.lasting.watcher
	if status == 0 && p.deletesOnly {
		return false
	}
	over := w.settleDisk()
	if over && status == 0 {
		p.run.say.Emit(event.Line(fmt.Sprintf("the box is now past its %s of private space (--disk), so commands can delete files there but not write",
			bytesize.Format(p.run.policy.Disk))))
	}
	if !over && p.deletesOnly {
		p.run.say.Emit(event.Line("this command could delete files but not write, since the box was past --disk when it started; the next one can write again"))
	}
	return over || status != 0 && w.disk.hasRefusedSince(p.started)
}

// limitWrites holds a box's command to --disk, and returns any rulesets that it must take for that.
// RLIMIT_FSIZE knows no paths, and would cap shared files too, so a box with a --write path has Landlock instead.
func (s *sandbox) limitWrites(process *specs.Process, full bool) []*landlock.Ruleset {
	if len(s.policy.Write) > 0 {
		if full && landlock.KernelABI() > 0 {
			return []*landlock.Ruleset{s.deleteOnly()}
		}
		return nil
	}
	var own unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_FSIZE, &own)
	limit := min(uint64(s.policy.Disk), own.Cur) // no one file can pass the cap between two samples
	if full {
		limit = 0
	}
	process.Rlimits = append(slices.Clip(process.Rlimits), specs.POSIXRlimit{Type: "RLIMIT_FSIZE", Soft: limit, Hard: limit})
	return nil
}

// watchAllocations stands in for RLIMIT_FSIZE in a box with namespaces and a --write path, where one
// fallocate could otherwise take any amount between two samples.
func (w *watcher) watchAllocations(profile *seccomp.Filter) (*seccomp.Filter, func(listener int) error) {
	s := w.lasting.s
	if len(s.policy.Write) == 0 || !s.limits.diskAsked() {
		return profile, nil
	}
	config := broker.Config{HasRoom: func(path string, bytes int64) bool {
		inMemory := view.Within(path, "/dev/shm") || strings.HasPrefix(path, "/memfd:")
		return inMemory || s.isSharedWritable(path) || w.disk.admits(bytes)
	}}
	return profile.Watched([]string{"fallocate"}), func(listener int) error { return w.brokers.Start(listener, config) }
}

// deleteOnly refuses to write or create files in a box's stored directories. It only takes away from
// the box's own ruleset, so its rules can be broad.
func (s *sandbox) deleteOnly() *landlock.Ruleset {
	const adding = ll.AccessFSWriteFile | ll.AccessFSMakeDir | ll.AccessFSMakeReg | ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeSym
	// Any ruleset refuses moves between directories unless it allows them.
	handled := (adding | landlock.Refer) & landlock.AllAccess(landlock.KernelABI())
	ruleset := &landlock.Ruleset{HandledFS: handled, Paths: []landlock.PathRule{{Path: "/", Access: landlock.Refer}}}
	writable := append([]string{"/dev/pts", "/dev/ptmx", "/dev/shm", "/proc"}, landlock.PlainDevices...)
	for _, m := range s.view.Mounts {
		if m.Kind == view.Write {
			writable = append(writable, m.Dest)
		}
	}
	for _, path := range writable {
		ruleset.Paths = append(ruleset.Paths, landlock.PathRule{Path: path, Access: handled, Optional: true})
	}
	return ruleset
}

// RetireIfOutdated ends a resident shell if the box has passed --disk, or come back under it, since the
// shell started: what a process may write is fixed at its start. What the shell left running is spared.
func (r *Running) RetireIfOutdated() (retired bool) {
	if r.lasting.watcher.settleDisk() == r.deletesOnly {
		return false
	}
	r.supervisor.KillSparing(proctree.Beneath(r.supervisor.Pid()).Pids)
	return true
}
