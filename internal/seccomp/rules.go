package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"
)

// Rule is a rule of a filter that lockrun writes itself.
type Rule struct {
	Calls []string
	// When lists tests that must all be true.
	When []ArgTest
	// Errno refuses the call. If it is 0, the call sends a seccomp notification instead.
	Errno unix.Errno
}

// ArgTest is true if an argument's low 32 bits, masked with Mask, equal Value. Not inverts it.
type ArgTest struct {
	Index       uint32
	Mask, Value uint32
	Not         bool
}

// Is tests an argument for a value.
func Is(index, value uint32) ArgTest { return ArgTest{Index: index, Mask: ^uint32(0), Value: value} }

// IsNot tests an argument for any other value.
func IsNot(index, value uint32) ArgTest {
	return ArgTest{Index: index, Mask: ^uint32(0), Value: value, Not: true}
}

// Number returns a call's number on this machine's native ABI, if it has one.
func Number(name string) (uint32, bool) { return nativeABI().number(name) }

// PortBypassRules refuses the calls that could reach a TCP port without being checked by Landlock.
func PortBypassRules() []Rule {
	fastOpen := func(flagsIndex uint32) []ArgTest {
		return []ArgTest{{Index: flagsIndex, Mask: unix.MSG_FASTOPEN, Value: unix.MSG_FASTOPEN}}
	}
	socket := []string{"socket"}
	return []Rule{
		// Each of these falls back to TCP on the wire. Programs that try one first fall back on this error.
		{Errno: unix.EPROTONOSUPPORT, Calls: socket, When: []ArgTest{Is(2, unix.IPPROTO_MPTCP)}},
		{Errno: unix.EPROTONOSUPPORT, Calls: socket, When: []ArgTest{Is(2, unix.IPPROTO_SMC)}},
		{Errno: unix.EAFNOSUPPORT, Calls: socket, When: []ArgTest{Is(0, unix.AF_SMC)}},
		// These would connect without connect.
		{Errno: unix.EOPNOTSUPP, Calls: []string{"sendto", "sendmmsg"}, When: fastOpen(3)},
		{Errno: unix.EOPNOTSUPP, Calls: []string{"sendmsg"}, When: fastOpen(2)},
		// seccomp does not see what an io_uring does.
		{Errno: unix.ENOSYS, Calls: []string{"io_uring_setup"}},
	}
}

// WithRules returns a filter that loads rules, with a listener if a rule needs one, and then f, which may be nil. The
// kernel takes the stricter verdict of the two. The first rule that matches decides; calls by another ABI get ENOSYS.
func (f *Filter) WithRules(rules []Rule) *Filter {
	native := nativeABI()
	program := slices.Concat(
		load(offsetArch),
		when(unix.BPF_JEQ, native.audit, load(offsetNumber), when(unix.BPF_JGE, native.end, refuse(unix.ENOSYS)), ruleCode(rules), answer(unix.SECCOMP_RET_ALLOW)),
		refuse(unix.ENOSYS))
	flags := unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW // whether to mitigate is the profile's choice
	if slices.ContainsFunc(rules, func(rule Rule) bool { return rule.Errno == 0 }) {
		flags = listenerFlags()
	}
	return &Filter{program: program.encode(), flags: flags, next: f}
}

// ruleCode expects the number of a native call to be loaded, and leaves it loaded if no rule matches.
func ruleCode(rules []Rule) (body code) {
	for _, rule := range rules {
		verdict := answer(unix.SECCOMP_RET_USER_NOTIF)
		if rule.Errno != 0 {
			verdict = refuse(rule.Errno)
		}
		for _, test := range rule.When {
			compare := when(unix.BPF_JEQ, test.Value, verdict)
			if test.Not {
				compare = unless(test.Value, verdict)
			}
			verdict = slices.Concat(loadArg(test.Index), code{{Code: opAnd, K: test.Mask}}, compare)
		}
		if len(rule.When) > 0 {
			verdict = append(verdict, load(offsetNumber)...)
		}
		body = append(body, nativeABI().onCalls(rule.Calls, verdict)...)
	}
	return body
}

// WithNotifications returns a filter that sends a seccomp notification for some native calls, and then loads f.
// It protects nothing, so it is skipped if the process cannot get a listener, for example because it has one.
func (f *Filter) WithNotifications(calls []string) *Filter {
	native := nativeABI()
	body := native.onCalls(calls, answer(unix.SECCOMP_RET_USER_NOTIF))
	program := slices.Concat(load(offsetArch), when(unix.BPF_JEQ, native.audit, load(offsetNumber), body), answer(unix.SECCOMP_RET_ALLOW))
	return &Filter{program: program.encode(), flags: listenerFlags() | f.flags&unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, optional: true, next: f}
}

func listenerFlags() int {
	flags := unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	if kernelSupports(unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) { // or a signal could make a call run twice
		flags |= unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	}
	return flags
}

// kernelSupports reports whether the kernel knows a flag. It passes no program, so a known flag gives EFAULT.
func kernelSupports(flag int) bool {
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, uintptr(flag|unix.SECCOMP_FILTER_FLAG_NEW_LISTENER), 0)
	return errno == unix.EFAULT
}
