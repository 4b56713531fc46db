package oci

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/datadir"
)

// loadFilter returns a function that loads the profile on its first call. The profile may be nil.
func loadFilter(profile *specs.LinuxSeccomp, cacheDir string) func() (*seccomp.Filter, error) {
	if profile == nil || profile.DefaultAction == "" && len(profile.Syscalls) == 0 {
		return func() (*seccomp.Filter, error) { return nil, nil }
	}
	return sync.OnceValues(func() (*seccomp.Filter, error) {
		return seccomp.Load(profile, seccomp.Options{CacheDir: cmp.Or(cacheDir, datadir.Cache())})
	})
}

// checkErrnos refuses an errno for an action that returns none, as the specification requires. The profile may be nil.
func checkErrnos(profile *specs.LinuxSeccomp) error {
	if profile == nil {
		return nil
	}
	const only = "is only supported for SCMP_ACT_ERRNO and SCMP_ACT_TRACE, not"
	takesErrno := func(action specs.LinuxSeccompAction) bool {
		return action == specs.ActErrno || action == specs.ActTrace
	}
	if profile.DefaultErrnoRet != nil && !takesErrno(profile.DefaultAction) {
		return fmt.Errorf("seccomp: defaultErrnoRet %s %q", only, profile.DefaultAction)
	}
	for _, rule := range profile.Syscalls {
		if rule.ErrnoRet != nil && !takesErrno(rule.Action) {
			return fmt.Errorf("seccomp: syscall %v: errnoRet %s %q", rule.Names, only, rule.Action)
		}
	}
	return nil
}
