package broker

import (
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/view"
)

// Obstacle is something that works in a sandbox with namespaces, and is refused without them.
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

// TempDirs are private in a sandbox with namespaces. Without them they are the host's, and closed.
var TempDirs = []string{"/tmp", "/var/tmp", "/dev/shm"}

// LastObstacle is the latest that one command met.
type LastObstacle = atomic.Pointer[Obstacle]

func (b *Broker) note(obstacle Obstacle) { b.Met.Store(&obstacle) }

func refusingIPC(b *Broker, _ *call) (int, error) {
	b.note(Obstacle{Kind: SystemVIPC})
	return 0, unix.ENOSYS
}

func refusingSocket(b *Broker, c *call) (int, error) {
	switch c.int(0) {
	case unix.AF_INET, unix.AF_INET6:
		b.note(Obstacle{Kind: IPSocket})
	case unix.AF_NETLINK:
		b.note(Obstacle{Kind: NetlinkSocket})
	case unix.AF_UNIX:
		b.note(Obstacle{Kind: UnixSocket})
	}
	return 0, unix.EACCES
}

// refusingXattr passes over an ACL that only repeats the mode: cp and sed try that first, and then chmod.
func refusingXattr(b *Broker, c *call) (int, error) {
	const modeOnlyACLSize = 28
	if name, _ := c.path(1); !strings.HasPrefix(name, "system.posix_acl_") || c.args[3] > modeOnlyACLSize {
		b.note(Obstacle{Kind: Xattr})
	}
	return 0, unix.EOPNOTSUPP
}

// noteCreation notes a new file that Landlock is about to refuse because it is in one of [TempDirs].
func (b *Broker) noteCreation(path string) {
	if isWithinAny(path, TempDirs) && !isWithinAny(path, b.Writable) && !isWithinAny(path, b.Readable) {
		b.note(Obstacle{Kind: HostTemp, Path: path})
	}
}

func makingDirectory(pathIndex int) handler {
	return func(b *Broker, c *call) (int, error) {
		if path, err := c.path(pathIndex); err == nil && unix.Access(path, unix.F_OK) != nil {
			b.noteCreation(path)
		}
		return 0, errContinue
	}
}

func isWithinAny(path string, dirs []string) bool {
	for _, dir := range dirs {
		if view.Within(path, dir) {
			return true
		}
	}
	return false
}
