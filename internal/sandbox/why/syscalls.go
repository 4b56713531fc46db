package why

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/broker"
	"github.com/lockrun/lockrun/internal/seccomp"
)

// probedCalls are tried by runtimes and libraries that can do without them.
var probedCalls = []string{"io_uring_setup", "get_mempolicy", "set_mempolicy", "mbind", "rseq", "membarrier", "pkey_alloc", "statx", "close_range"}

// seeRefusedCall records a call that a seccomp filter or the broker has failed.
func (o *observation) seeRefusedCall(n broker.Notification, verdict seccomp.Verdict) {
	s, call := o.sandbox, n.Call()
	found := &finding{kind: event.DeniedSyscall, target: call.Name(), likelihood: likely}
	switch {
	case verdict.ByProfile && call.IsGuarded(s.InstallsPackages() && !s.Policy.WritesToHost()):
		found.reason = event.ReasonAlwaysRefused
	case verdict.ByProfile:
		found.cure = literally(event.OptionSeccomp)
	case found.target == "socket":
		found = s.judgeRefusedSocket(caller{n}, verdict)
	case verdict.Notifies && !slices.Contains([]string{"shmget", "semget", "msgget", "mq_open", "ptrace", "listen"}, found.target):
		return // the broker passes on the errors of the calls that it makes itself, and the paths are judged apart
	default:
		found.reason, found.likelihood = event.ReasonNeedsNamespaces, possible
	}
	if found != nil && found.kind == event.DeniedSyscall {
		if slices.Contains(probedCalls, found.target) {
			found.likelihood = lastResort
		} else if verdict.Errno == unix.ENOSYS { // a program must be ready for that from an older kernel
			found.likelihood = possible
		}
	}
	o.findings.add(found)
}

// judgeRefusedSocket is for a sandbox without namespaces, which refuses a socket before its destination is known.
func (s *sandbox) judgeRefusedSocket(c caller, verdict seccomp.Verdict) *finding {
	switch family := c.Int(0); {
	case verdict.Errno != unix.EACCES: // the program falls back on plain TCP
	case family == unix.AF_INET || family == unix.AF_INET6:
		if s.UsesGate() {
			return s.findingOfHostNetwork("the network by other means than TCP", event.ReasonNeedsNamespaces, possible)
		}
		return s.findingOfHostNetwork("the network", "", min(seen, c.commandLine().networkLikelihood()))
	case family == unix.AF_NETLINK && s.Policy.Net != policy.NetHost:
		return s.findingOfHostNetwork("the list of network interfaces", "", lastResort)
	case family == unix.AF_UNIX && verdict.Notifies:
		return &finding{kind: event.DeniedNetwork, target: "a Unix socket", reason: event.ReasonNeedsNamespaces, likelihood: seen}
	}
	return nil
}
