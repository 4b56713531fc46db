package sandbox

import (
	"errors"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sys/background"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

const (
	sampleInterval   = 20 * time.Millisecond
	backstopInterval = 50 * time.Millisecond
	diskInterval     = 50 * time.Millisecond
	hintInterval     = 100 * time.Millisecond
)

// limits holds a policy's limits: by a cgroup where there is one, otherwise by weaker means.
type limits struct {
	policy policy.Policy
	group  *cgroups.Group
	await  func() error
	// onHost: the sandbox has no namespaces. lasting: it is a box's.
	onHost, lasting bool
	// samplesDisk: its private space is on the host's disk, where nothing but a look bounds it.
	samplesDisk bool
	disk        *diskGauge
	// initPid is a single run's, or 0 once that is gone.
	initPid atomic.Int64
	// idle is nil until the first sample. treeWalk is its last walk.
	idle     *proctree.IdleWatch
	treeWalk timing
	// pids is the policy's cap, or less where the caller's own leaves less.
	pids int64
	// rlimitWorks: RLIMIT_NPROC counts this sandbox's processes and no others.
	rlimitWorks bool
	// These are the most that sampling saw.
	sampledCPUTime time.Duration
	peakMemory     int64
	sawPidsCap     bool
}

// newLimits starts making the cgroup. Nothing else of it may be used before await.
func newLimits(p policy.Policy, user identity, onHost bool, store store) *limits {
	l := &limits{policy: p, onHost: onHost, lasting: store.lasting, samplesDisk: store.dir != ""}
	// The count is for each user, and the root of a box on an image can become any.
	manyUsers := store.lasting && p.OwnRoot() && user.uids.several()
	l.rlimitWorks = !onHost && !user.canBeHostRoot() && !manyUsers && countsPerUserNamespace()
	made := background.Start(l.makeGroup)
	l.await = func() (err error) {
		l.group, err = made()
		return err
	}
	return l
}

// makeGroup returns a group, if only an empty one, even with an error.
func (l *limits) makeGroup() (*cgroups.Group, error) {
	p := l.policy
	// The Go runtime aborts if it cannot make a thread, so the command must not take the last of the caller's.
	const ownThreads = 16
	if l.pids = min(p.Pids, max(cgroups.RoomForPids()-ownThreads, 1)); l.pids < p.Pids {
		runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 2))
	}
	group, err := cgroups.NewGroup(cgroups.Limits{
		Memory: p.Memory, Pids: l.pidsWithInit(), CPUs: p.CPUs,
		CPUTime: p.CPUTime > 0 || p.Result != "", PeakMemory: p.Result != "", Freezer: l.lasting,
		Insist: l.lasting || p.Memory > 0 || p.CPUs > 0 || p.CPUTime > 0 || l.pidsAsked() || !l.rlimitWorks,
	})
	if err != nil {
		return &cgroups.Group{}, err
	}
	if p.CPUs > 0 && !group.Held.CPUs {
		return group, errors.New("--cpus needs a cgroup with the cpu controller, and the caller has none to give; see lockrun check")
	}
	return group, nil
}

func countsPerUserNamespace() bool { return kernelIsAtLeast(5, 14) }

func kernelIsAtLeast(major, minor int) bool {
	var name unix.Utsname
	_ = unix.Uname(&name)
	var version [2]int
	for part, i := 0, 0; part < 2; i++ {
		if digit := name.Release[i]; digit >= '0' && digit <= '9' {
			version[part] = 10*version[part] + int(digit-'0')
		} else {
			part++
		}
	}
	return version[0] > major || version[0] == major && version[1] >= minor
}

func (l *limits) release() error {
	l.idle.Close()
	return l.group.Remove()
}

func (l *limits) pidsAsked() bool { return l.policy.Pids != policy.DefaultPids() }

func (l *limits) diskAsked() bool {
	return l.lasting && l.policy.Disk != policy.DefaultBoxDisk || !l.lasting && l.policy.Disk != policy.DefaultDisk
}

// pidsWithInit leaves the command all that was asked for.
func (l *limits) pidsWithInit() int64 {
	switch {
	case l.lasting && l.onHost:
		return l.pids + 3 // the init, the zygote and a supervisor
	case l.lasting:
		return l.pids + 2
	}
	return l.pids + 1
}

func (l *limits) rlimits() []specs.POSIXRlimit {
	var own unix.Rlimit
	if l.group.Held.Pids || !l.rlimitWorks || unix.Getrlimit(unix.RLIMIT_NPROC, &own) != nil {
		return nil
	}
	limit := min(uint64(l.pidsWithInit()), own.Cur)
	return []specs.POSIXRlimit{{Type: "RLIMIT_NPROC", Soft: limit, Hard: limit}}
}

// cgroupMounts shows the sandbox its limits, by which Go, Java and Node size themselves.
func (s *sandbox) cgroupMounts() []specs.Mount {
	if s.policy.Memory == 0 && s.policy.CPUs == 0 || s.view.Covering(cgroupMountPoint) != nil {
		return nil
	}
	options := []string{"ro", "nosuid", "nodev", "noexec"}
	if s.policy.Memory > 0 && !s.limits.group.Held.Memory {
		options = append(options, rootfs.SampledMemoryOption+strconv.FormatInt(s.policy.Memory, 10))
	}
	return []specs.Mount{{Destination: cgroupMountPoint, Type: "cgroup", Source: "cgroup", Options: options}}
}

// nodeHeapOption tells Node, which would otherwise size its heap by the host's memory, of a limit that it
// cannot find in /sys/fs/cgroup. Java's variables are not used, since the JVM announces them on stderr.
func (l *limits) nodeHeapOption() []string {
	const largestDefaultHeap = 4 << 30
	if l.policy.Memory == 0 || l.policy.Memory > largestDefaultHeap || l.group.Held.Memory {
		return nil
	}
	return []string{"NODE_OPTIONS=--max-old-space-size=" + strconv.FormatInt(l.policy.Memory*3/4>>20, 10)}
}

func (l *limits) samplesMemory() bool {
	return l.policy.Memory > 0 && (!l.group.Held.Memory || l.group.Held.SwapEscapes)
}
func (l *limits) samplesCPUTime() bool { return l.policy.CPUTime > 0 && !l.group.Held.CPUTime }
func (l *limits) samplesPids() bool    { return !l.group.Held.Pids && !l.rlimitWorks }
func (l *limits) samples() bool        { return l.samplesMemory() || l.samplesCPUTime() || l.samplesPids() }

// watchesRlimit: a fork that RLIMIT_NPROC refuses leaves no trace, so only a look can tell the user why.
func (l *limits) watchesRlimit() bool { return !l.group.Held.Pids && l.rlimitWorks }

// method names the weakest means in use.
func (l *limits) method() string {
	switch {
	case l.samples():
		return "sampling"
	case !l.group.Held.Pids:
		return "rlimit"
	}
	return l.group.Method()
}

func (l *limits) weaknesses() (found []string) {
	switch {
	case l.group.Held.SwapEscapes:
		found = append(found, "the kernel does not account swap, so that part of --memory is held by sampling")
	case l.samplesMemory():
		found = append(found, "no cgroup holds --memory, so it is held by sampling and can be overshot")
	}
	if l.lasting && l.policy.CPUTime > 0 {
		found = append(found, cpuTimeInBox)
	} else if l.samplesCPUTime() {
		found = append(found, "no cgroup holds --cpu-time, so it is held by sampling")
	}
	if l.samplesDisk && l.diskAsked() {
		found = append(found, "the private space is on the host's disk, so --disk is held by sampling and can be overshot")
	}
	switch {
	case l.onHost && !l.pidsAsked(): // the default cap is a backstop, and the result's limits names its method
	case l.samplesPids():
		found = append(found, "no cgroup holds --pids, so it is held by sampling and can be overshot")
	case !l.group.Held.Pids && l.pidsAsked():
		found = append(found, "no cgroup holds --pids, so it is held by RLIMIT_NPROC")
	}
	return found
}
