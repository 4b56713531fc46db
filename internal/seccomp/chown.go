package seccomp

import (
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// IgnoringChown returns f, but a chown to ids other than uid and gid succeeds and changes nothing. If f's profile may
// refuse chown, separately keeps that verdict, at the cost of a second filter.
func (f *Filter) IgnoringChown(uid, gid uint32, separately bool) *Filter {
	const unchanged = ^uint32(0)
	succeedUnless := func(arg, own uint32) code {
		return slices.Concat(loadArg(arg), unless(own, unless(unchanged, refuse(0))))
	}
	native := machineABIs[runtime.GOARCH][0]
	body := load(offsetNumber)
	for _, call := range []struct {
		name   string
		uidArg uint32
	}{{"chown", 1}, {"lchown", 1}, {"fchown", 1}, {"fchownat", 2}} {
		if number, exists := native.number(call.name); exists {
			body = append(body, when(unix.BPF_JEQ, number, succeedUnless(call.uidArg, uid), succeedUnless(call.uidArg+1, gid), load(offsetNumber))...)
		}
	}
	program := slices.Concat(load(offsetArch), when(unix.BPF_JEQ, native.audit, body))
	if separately { // of two errors, the later filter's wins
		return &Filter{program: append(program, answer(unix.SECCOMP_RET_ALLOW)...).encode(), flags: f.flags & unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, next: f}
	}
	joined := *f
	joined.program = append(program.encode(), f.program...)
	return &joined
}

// unless runs a short body if the loaded value is not k.
func unless(k uint32, body code) code {
	return append(code{{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: k, Jt: uint8(len(body))}}, body...)
}
