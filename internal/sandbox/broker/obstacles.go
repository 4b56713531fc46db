package broker

import (
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
)

// Obstacle is an operation that the broker refused, and that works in a sandbox with namespaces.
// If the command then fails, lockrun names the last one as a hint.
type Obstacle struct {
	Kind ObstacleKind
	// Path is set for HostTemp.
	Path string
}

// ObstacleKind says what was refused.
type ObstacleKind int

// The kinds of obstacle.
const (
	HostTemp ObstacleKind = iota // a new file in one of [TempDirs]
	IPSocket
	NetlinkSocket
	UnixSocket
	SystemVIPC
	Xattr
	TraceExit
)

// TempDirs are private in a sandbox with namespaces. Without namespaces they are the host's, so Landlock denies them.
var TempDirs = []string{"/tmp", "/var/tmp", "/dev/shm"}

// Obstacles records what one command was refused.
type Obstacles struct {
	Last atomic.Pointer[Obstacle]
	// RanJava is set if a JVM, which ignores TMPDIR, ran without access to /tmp.
	RanJava atomic.Bool
}

// Reset forgets everything.
func (o *Obstacles) Reset() {
	o.Last.Store(nil)
	o.RanJava.Store(false)
}

func (b *Broker) recordObstacle(obstacle Obstacle) { b.Obstacles.Last.Store(&obstacle) }

func refuseIPC(b *Broker, _ *call) (int, error) {
	b.recordObstacle(Obstacle{Kind: SystemVIPC})
	return 0, unix.ENOSYS
}

func refuseSocket(b *Broker, c *call) (int, error) {
	switch c.int(0) {
	case unix.AF_INET, unix.AF_INET6:
		b.recordObstacle(Obstacle{Kind: IPSocket})
	case unix.AF_NETLINK:
		b.recordObstacle(Obstacle{Kind: NetlinkSocket})
	case unix.AF_UNIX:
		b.recordObstacle(Obstacle{Kind: UnixSocket})
	}
	return 0, unix.EACCES
}

// refuseXattr does not report an ACL that only repeats the mode: cp and sed try that first, and then chmod.
func refuseXattr(b *Broker, c *call) (int, error) {
	const modeOnlyACLSize = 28
	if name, _ := c.path(1); !strings.HasPrefix(name, "system.posix_acl_") || c.args[3] > modeOnlyACLSize {
		b.recordObstacle(Obstacle{Kind: Xattr})
	}
	return 0, unix.EOPNOTSUPP
}

// recordTempDirOpen records an open that Landlock is about to refuse because it is in one of [TempDirs].
func (b *Broker) recordTempDirOpen(path string, flags int) {
	switch {
	case !hostpath.WithinAny(path, TempDirs...) || hostpath.WithinAny(path, b.Writable...) || hostpath.WithinAny(path, b.Readable...):
	case flags&unix.O_CREAT != 0:
		b.recordObstacle(Obstacle{Kind: HostTemp, Path: path})
	case strings.HasPrefix(path, "/tmp/hsperfdata_"):
		// Every JVM opens this as it starts. The broker does not see most of the temporary files that it makes later.
		b.Obstacles.RanJava.Store(true)
	}
}
