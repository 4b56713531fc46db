package seccomp

import (
	"slices"

	"golang.org/x/sys/unix"
)

// IgnoringChown returns a filter like f, in which a chown to ids other than uid and gid succeeds and changes nothing.
// Set separately if f's profile may refuse chown. That refusal then still applies, at the cost of a second filter.
func (f *Filter) IgnoringChown(uid, gid uint32, separately bool) *Filter {
	const unchanged = ^uint32(0)
	succeedUnless := func(arg, own uint32) code {
		return slices.Concat(loadArg(arg), unless(own, unless(unchanged, refuse(0))))
	}
	native := nativeABI()
	body := load(offsetNumber)
	for _, call := range []struct {
		name   string
		uidArg uint32
	}{{"chown", 1}, {"lchown", 1}, {"fchown", 1}, {"fchownat", 2}} {
		body = append(body, native.onCalls([]string{call.name}, succeedUnless(call.uidArg, uid), succeedUnless(call.uidArg+1, gid), load(offsetNumber))...)
	}
	program := slices.Concat(load(offsetArch), when(unix.BPF_JEQ, native.audit, body))
	if separately { // of two errors, the later filter's wins
		return &Filter{program: append(program, answer(unix.SECCOMP_RET_ALLOW)...).encode(), flags: f.flags & unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, next: f}
	}
	joined := *f
	joined.program = append(program.encode(), f.program...)
	return &joined
}
