package seccomp

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// The kernel prefers a refusal to a notification, so no second filter could see what a profile refuses. To observe a
// filter, its refusals therefore become notifications too, and the listener must answer them as [Verdicts] says. A call
// whose notification gets no answer fails, so nothing that the filter refuses is ever carried out.

// unobservedCalls keep their verdicts in the kernel. The first two hand over the listener and load the next
// filter, before anyone can answer. C libraries try the others all the time, and fall back on older calls.
var unobservedCalls = []string{"sendmsg", "seccomp", "clone3", "openat2"}

// Observed returns a filter that decides as f does, provided that its listener follows the returned verdicts.
// It sends a notification for each call that f refuses with an errno or notifies, and for each that matches a rule.
func (f *Filter) Observed(rules []Rule) (*Filter, *Verdicts, error) {
	// A listener of the command's own would get the notifications once this one is closed.
	noListener := Rule{Errno: unix.EBUSY, Calls: []string{"seccomp"}, When: []ArgTest{
		{Index: 1, Mask: unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, Value: unix.SECCOMP_FILTER_FLAG_NEW_LISTENER},
	}}
	allow := answer(unix.SECCOMP_RET_ALLOW)
	notifying := slices.Concat(
		load(offsetArch), when(unix.BPF_JEQ, nativeABI().audit, load(offsetNumber), ruleCode([]Rule{noListener})), whenUnobserved(allow))
	observed, verdicts := &Filter{flags: listenerFlags()}, &Verdicts{}
	last := observed
	for original := f; original != nil; original = original.next {
		program := decode(original.program)
		verdicts.programs = append(verdicts.programs, program)
		notifying = append(notifying, program.notifyingOfRefusals()...)
		last.next = &Filter{program: program.withoutRefusals().encode(), flags: original.flags &^ listenerFlags()}
		last = last.next
	}
	notifying = slices.Concat(notifying, load(offsetNumber), ruleCode(rules), allow)
	if max(len(notifying), len(last.program)/unix.SizeofSockFilter) > maxInstructions {
		return nil, nil, errors.New("the seccomp profile is too large to observe")
	}
	observed.program, verdicts.notifying = notifying.encode(), notifying
	observed.flags |= last.flags & unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW // whether to mitigate is the profile's choice
	return observed, verdicts, nil
}

// whenUnobserved runs a return instruction for the calls of other ABIs, and for unobservedCalls.
func whenUnobserved(verdict code) code {
	native := nativeABI()
	return slices.Concat(
		load(offsetArch), unless(native.audit, verdict),
		load(offsetNumber), when(unix.BPF_JGE, native.end, verdict), native.onCalls(unobservedCalls, verdict))
}

func isLeftToListener(verdict uint32) bool {
	action := verdict & unix.SECCOMP_RET_ACTION_FULL
	return action == unix.SECCOMP_RET_ERRNO || action == unix.SECCOMP_RET_USER_NOTIF
}

func jump(from, to int) unix.SockFilter {
	return unix.SockFilter{Code: opJump, K: uint32(to - from - 1)}
}

// notifyingOfRefusals returns code that notifies where c refuses or notifies, and otherwise falls off its end.
func (c code) notifyingOfRefusals() code {
	changed := slices.Clone(c)
	for at, instruction := range c {
		if instruction.Code == opReturn && isLeftToListener(instruction.K) {
			changed[at].K = unix.SECCOMP_RET_USER_NOTIF
		} else if instruction.Code == opReturn {
			changed[at] = jump(at, len(c))
		}
	}
	return changed
}

// withoutRefusals returns a program that allows what the listener is to decide, and keeps c's other verdicts.
func (c code) withoutRefusals() code {
	changed, replacements := slices.Clone(c), map[uint32]int{}
	for at, instruction := range c {
		if instruction.Code != opReturn || !isLeftToListener(instruction.K) {
			continue
		}
		if _, written := replacements[instruction.K]; !written {
			replacements[instruction.K] = len(changed)
			changed = slices.Concat(changed, whenUnobserved(answer(instruction.K)), answer(unix.SECCOMP_RET_ALLOW))
		}
		changed[at] = jump(at, replacements[instruction.K])
	}
	return changed
}

// Verdicts has the programs of a filter that is being observed.
type Verdicts struct {
	// programs are the original ones, the profile's last. notifying is the one that has the listener now.
	programs  []code
	notifying code
}

// Notifies reports whether a call sends a notification, now that the filter is observed.
func (v *Verdicts) Notifies(call Call) bool {
	return v.notifying.evaluate(call.data()) == unix.SECCOMP_RET_USER_NOTIF
}

// Verdict is what a filter does with a call. The zero value allows it.
type Verdict struct {
	// Notifies is set if the call is for the filter's own listener to answer.
	Notifies bool
	// Skips is set if the call is not carried out, and returns Errno, which may be 0.
	Skips bool
	Errno unix.Errno
	// ByProfile is set if the profile or the guard skips it, and not a [Rule].
	ByProfile bool
}

// Of returns the original filter's verdict on a call that has sent a notification.
func (v *Verdicts) Of(call Call) Verdict {
	data := call.data()
	var strictest, profiles uint32 = unix.SECCOMP_RET_ALLOW, 0
	for _, program := range v.programs {
		profiles = program.evaluate(data)
		strictest = stricter(strictest, profiles)
	}
	switch strictest & unix.SECCOMP_RET_ACTION_FULL {
	case unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_LOG:
		return Verdict{}
	case unix.SECCOMP_RET_USER_NOTIF:
		return Verdict{Notifies: true}
	case unix.SECCOMP_RET_ERRNO:
		return Verdict{Skips: true, Errno: unix.Errno(min(strictest&unix.SECCOMP_RET_DATA, maxErrno)), ByProfile: strictest == profiles}
	}
	return Verdict{Skips: true, Errno: unix.ENOSYS, ByProfile: true} // the kernel's answer to SECCOMP_RET_TRACE with no tracer
}
