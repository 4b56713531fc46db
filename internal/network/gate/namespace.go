package gate

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// namespace makes sockets in the sandbox's network. Go's threads cannot enter it, so an executor is started
// on first use. That joins only the user and network namespaces, so the sandbox cannot see it.
// As the owner of the user namespace, lockrun has every capability over the sockets.
type namespace struct {
	mutex sync.Mutex
	// network is a descriptor of the namespace, or -1 once closed.
	network  int
	executor *nsexec.Executor
	pid      int
}

func (n *namespace) startExecutor() error {
	owner, err := unix.IoctlRetInt(n.network, unix.NS_GET_USERNS)
	if err != nil {
		return os.NewSyscallError("find the network's user namespace", err)
	}
	defer unix.Close(owner)
	if n.executor, n.pid, err = nsexec.Spawn(nil); err != nil {
		return err
	}
	plan := n.executor.Plan()
	plan.Doing("enter the sandbox's network")
	plan.Call(unix.SYS_PRCTL, unix.PR_SET_NAME, "lockrun-net")
	plan.Call(unix.SYS_SETNS, plan.Lend(owner), unix.CLONE_NEWUSER).Tolerate(unix.EINVAL) // EINVAL: lockrun is in that namespace already
	plan.Call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
	plan.Call(unix.SYS_SETNS, plan.Lend(n.network), unix.CLONE_NEWNET)
	if err = plan.Run(); err != nil {
		n.stopExecutor()
	}
	return err
}

func (n *namespace) stopExecutor() {
	if n.executor != nil {
		n.executor.Close()
		nsexec.Reap(n.pid, nil)
		n.executor = nil
	}
}

func (n *namespace) close() {
	if n == nil {
		return
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.stopExecutor()
	unix.Close(n.network)
	n.network = -1
}

// socket returns a non-blocking socket, once prepare has succeeded on it.
func (n *namespace) socket(family, kind, protocol int, prepare func(fd int) error) (*os.File, error) {
	fd, err := n.bareSocket(family, kind|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return nil, err
	}
	if err := prepare(fd); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

func (n *namespace) bareSocket(family, kind, protocol int) (fd int, err error) {
	err = n.run(func(plan *nsexec.Plan) {
		plan.Doing("make a socket in the sandbox's network")
		socket := plan.Call(unix.SYS_SOCKET, family, kind|unix.SOCK_CLOEXEC, protocol).Result()
		plan.FetchFile(socket, func(received int) error { fd = received; return nil })
		plan.Close(socket)
	})
	return fd, err
}

// switchOffMPTCP makes programs fall back to plain TCP, where the host lets it. A Multipath TCP socket
// never learns that a simultaneous open has succeeded.
func (n *namespace) switchOffMPTCP() error {
	return n.run(func(plan *nsexec.Plan) {
		plan.Doing("switch off Multipath TCP")
		open := plan.Open("/proc/sys/net/mptcp/enabled", unix.O_WRONLY)
		open.Branch(func() {
			setting := open.Result()
			plan.Write(setting, "0")
			plan.Close(setting)
		}, nil, unix.ENOENT, unix.EROFS, unix.EACCES, unix.EPERM)
	})
}

func (n *namespace) run(steps func(*nsexec.Plan)) error {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.network < 0 {
		return errClosed
	}
	if n.executor == nil {
		if err := n.startExecutor(); err != nil {
			return err
		}
	}
	plan := n.executor.Plan()
	steps(plan)
	err := plan.Run()
	if err != nil {
		n.stopExecutor() // the next call starts another
	}
	return err
}

// connect makes a TCP connection inside. bind gives the socket its own address.
func (n *namespace) connect(ctx context.Context, to netip.AddrPort, bind func(fd int) error) (*os.File, error) {
	socket, err := n.socket(familyOf(to.Addr()), unix.SOCK_STREAM, 0, func(fd int) error {
		if err := cmp.Or(unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, queueLimit), bind(fd)); err != nil {
			return err
		}
		if err := unix.Connect(fd, sockaddr(to)); !errors.Is(err, unix.EINPROGRESS) {
			return err
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = socket.SetWriteDeadline(time.Now()) })
	var outcome error
	err = rawOf(socket).Write(func(fd uintptr) bool {
		// Unlike SO_ERROR, this tells a connection that is made from one that is under way.
		outcome = unix.Connect(int(fd), sockaddr(to))
		return !errors.Is(outcome, unix.EALREADY)
	})
	if !stop() {
		err = ctx.Err()
	}
	if err = cmp.Or(err, outcome); err != nil {
		socket.Close()
		return nil, err
	}
	return socket, nil
}

// connectToServer reaches a server on the sandbox's loopback. Its source address is not the gate's
// client address, so the gate never forwards this connection in turn.
func (n *namespace) connectToServer(ctx context.Context, to netip.AddrPort) (*os.File, error) {
	socket, err := n.connect(ctx, to, func(fd int) error {
		return cmp.Or(unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
			unix.Bind(fd, sockaddr(netip.AddrPortFrom(to.Addr(), 0))))
	})
	if err != nil {
		return nil, err
	}
	// With no server there, a socket that is given that very port connects to itself.
	var own unix.Sockaddr
	_ = rawOf(socket).Control(func(fd uintptr) { own, _ = unix.Getsockname(int(fd)) })
	if addrPort(own) == to {
		reset(socket)
		return nil, unix.ECONNREFUSED
	}
	return socket, nil
}

// rawOf cannot fail for a socket that is not nil.
func rawOf(socket syscall.Conn) syscall.RawConn {
	raw, _ := socket.SyscallConn()
	return raw
}

func familyOf(addr netip.Addr) int {
	if addr.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func sockaddr(address netip.AddrPort) unix.Sockaddr {
	if address.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	}
	return &unix.SockaddrInet6{Addr: address.Addr().As16(), Port: int(address.Port())}
}

func addrPort(address unix.Sockaddr) netip.AddrPort {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr), uint16(a.Port))
	}
	return netip.AddrPort{}
}
