package engine

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
	"github.com/lockrun/lockrun/internal/sys/proctree"
)

type namespaceKind struct {
	flag int
	// file is its name under /proc/PID/ns.
	file string
}

var namespaceKinds = map[specs.LinuxNamespaceType]namespaceKind{
	specs.UserNamespace:    {unix.CLONE_NEWUSER, "user"},
	specs.MountNamespace:   {unix.CLONE_NEWNS, "mnt"},
	specs.PIDNamespace:     {unix.CLONE_NEWPID, "pid"},
	specs.NetworkNamespace: {unix.CLONE_NEWNET, "net"},
	specs.IPCNamespace:     {unix.CLONE_NEWIPC, "ipc"},
	specs.UTSNamespace:     {unix.CLONE_NEWUTS, "uts"},
	specs.CgroupNamespace:  {unix.CLONE_NEWCGROUP, "cgroup"},
	specs.TimeNamespace:    {unix.CLONE_NEWTIME, "time"},
}

// namespaces is a spec's namespaces as clone flags.
type namespaces struct {
	created, joined int
	paths           []specs.LinuxNamespace
}

func parseNamespaces(list []specs.LinuxNamespace) (namespaces, error) {
	var parsed namespaces
	for _, namespace := range list {
		kind, known := namespaceKinds[namespace.Type]
		switch {
		case !known:
			return parsed, fmt.Errorf("namespace %q does not exist", namespace.Type)
		case parsed.has(kind.flag):
			return parsed, fmt.Errorf("malformed spec file: duplicated ns %q", namespace.Type)
		case namespace.Path == "":
			parsed.created |= kind.flag
		default:
			parsed.joined |= kind.flag
			parsed.paths = append(parsed.paths, namespace)
		}
	}
	return parsed, nil
}

func (n namespaces) has(flag int) bool     { return (n.created|n.joined)&flag != 0 }
func (n namespaces) creates(flag int) bool { return n.created&flag != 0 }

// joinNamespaces plans setns for each path. The others are tried both before and after the user namespace. Those
// that the host owns can only be joined before it, and an ordinary user can only join those that it owns after it.
func joinNamespaces(p *nsexec.Plan, paths []specs.LinuxNamespace) error {
	type opened struct {
		specs.LinuxNamespace
		fd, outcome nsexec.Slot
	}
	var all []opened
	for _, namespace := range paths {
		fd, err := unix.Open(namespace.Path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open the %s namespace %s: %w", namespace.Type, namespace.Path, err)
		}
		all = append(all, opened{namespace, p.Give(fd), p.NewSlot()})
	}
	setns := func(namespace opened) nsexec.Step {
		p.Doing("join the", string(namespace.Type), "namespace", namespace.Path)
		return p.Call(unix.SYS_SETNS, namespace.fd, namespaceKinds[namespace.Type].flag).Into(namespace.outcome)
	}
	user := slices.IndexFunc(all, func(n opened) bool { return n.Type == specs.UserNamespace })
	for i, namespace := range all {
		if i != user {
			setns(namespace).Tolerate(unix.EPERM)
		}
	}
	if user >= 0 && !isOwnNamespace(all[user].LinuxNamespace) {
		setns(all[user])
	}
	for _, namespace := range all {
		p.If(namespace.outcome, -1, 0, nil, func() { setns(namespace) })
		p.Close(namespace.fd)
	}
	return nil
}

// isOwnNamespace reports whether a path names the namespace that lockrun is in.
func isOwnNamespace(namespace specs.LinuxNamespace) bool {
	own, err := os.Stat("/proc/self/ns/" + namespaceKinds[namespace.Type].file)
	if err != nil {
		return false
	}
	other, err := os.Stat(namespace.Path)
	return err == nil && os.SameFile(own, other)
}

func writeProcFile(pid int, name, content string) error {
	fd, err := unix.Open(proctree.Path(pid, name), unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(content))
		unix.Close(fd)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	return nil
}

// enterNewTimeNamespace sets the offsets before it enters the namespace, because they cannot change afterwards.
func (p *Process) enterNewTimeNamespace(offsets map[string]specs.LinuxTimeOffset) error {
	p.plan.Doing("create the time namespace")
	p.plan.Call(unix.SYS_UNSHARE, unix.CLONE_NEWTIME)
	if err := p.Sync(); err != nil {
		return err
	}
	var lines strings.Builder
	for clock, offset := range offsets {
		fmt.Fprintf(&lines, "%s %d %d\n", clock, offset.Secs, offset.Nanosecs)
	}
	if len(offsets) > 0 {
		if err := writeProcFile(p.Pid, "timens_offsets", lines.String()); err != nil {
			return err
		}
	}
	return joinNamespaces(p.plan, []specs.LinuxNamespace{{Type: specs.TimeNamespace, Path: proctree.Path(p.Pid, "ns/time_for_children")}})
}

func bringUpLoopback(p *nsexec.Plan) {
	type ifreq struct {
		name  [unix.IFNAMSIZ]byte
		flags [12]uint16
	}
	p.Doing("bring up the loopback interface")
	socket := p.Call(unix.SYS_SOCKET, unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0).Result()
	p.Call(unix.SYS_IOCTL, socket, unix.SIOCSIFFLAGS, nsexec.Value(p, ifreq{[unix.IFNAMSIZ]byte{'l', 'o'}, [12]uint16{unix.IFF_UP}}))
	p.Close(socket)
}
