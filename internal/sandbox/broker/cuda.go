package broker

import (
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/seccomp"
)

// WithCUDARules changes [Rules] for the two things without which cuInit fails: it names a thread
// by writing to /proc, and it listens on an abstract socket of type SOCK_SEQPACKET.
func WithCUDARules(rules []seccomp.Rule, abi int, hostNetwork bool) []seccomp.Rule {
	rules = append(slices.Clone(rules), seccomp.Rule{Calls: names("openat"), When: when(seccomp.Is(2, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC))})
	if abi >= landlock.ABIUnixSocket {
		return rules
	}
	const typeMask = 0xf
	for i, rule := range rules {
		if slices.Equal(rule.Calls, names("socket")) && slices.Contains(rule.When, seccomp.Is(0, unix.AF_UNIX)) {
			rules[i].When = append(slices.Clip(rule.When), seccomp.ArgTest{Index: 1, Mask: typeMask, Value: unix.SOCK_SEQPACKET, Not: true})
		}
	}
	if !hostNetwork { // only such a socket could connect; CUDA tries that with the MPS daemon, and goes on if there is none
		rules = append(rules, seccomp.Rule{Errno: unix.ENOENT, Calls: names("connect")})
	}
	return rules
}

// isThreadName reports whether a path is /proc/self/task/TID/comm. Landlock could allow those only with all of /proc.
func isThreadName(path string) bool {
	rest, isTask := strings.CutPrefix(path, "/proc/self/task/")
	tid, isName := strings.CutSuffix(rest, "/comm")
	_, err := strconv.ParseUint(tid, 10, 31)
	return isTask && isName && err == nil
}

// openThreadName opens such a path for the caller. The kernel lets only a thread's own process write there.
func (b *Broker) openThreadName(c *call, path string, flags int) (int, error) {
	fd, err := unix.Open(c.procPath(strings.TrimPrefix(path, "/proc/self/")), flags&unix.O_ACCMODE|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	return b.sendDescriptor(c, fd, flags)
}
