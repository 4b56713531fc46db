package sandbox

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/datadir"
)

func (s *sandbox) loadProfile() (*seccomp.Filter, error) {
	profile, err := seccomp.DefaultProfile()
	if s.Policy.Seccomp != "" {
		if profile, s.profileTypos, err = seccomp.ReadProfile(s.Policy.Seccomp); err != nil {
			return nil, fmt.Errorf("--seccomp %w", err)
		}
	}
	if err != nil {
		return nil, err
	}
	filter, err := seccomp.Load(profile, seccomp.Options{Guard: true, AllowSetID: s.InstallsPackages() && !s.Policy.WritesToHost(), CacheDir: datadir.Cache()})
	if err != nil && s.Policy.Seccomp != "" {
		err = fmt.Errorf("--seccomp %s: %w", s.Policy.Seccomp, err)
	}
	if err != nil || s.IsBox { // a box's commands can each have another user
		return filter, err
	}
	return s.profileForUser(filter, s.User.UID, s.User.GID), nil
}

// noteProfileTypos reports the parts of a --seccomp profile that have no effect. The profile must have been awaited.
func (s *sandbox) noteProfileTypos() {
	if cause := s.profileTypos.Key; cause != nil {
		s.Events.Emit(event.UnknownProfileKey{Cause: cause})
	}
	if calls := s.profileTypos.Calls; len(calls) > 0 {
		s.weaknesses = append(s.weaknesses, event.UnknownSyscalls{Names: calls})
	}
}

// profileForUser ignores chown for a root that cannot give files away. Programs such as tar and cp -a see uid 0, call
// chown, and would fail. This way they leave the files to the command, as they do for an ordinary user.
func (s *sandbox) profileForUser(profile *seccomp.Filter, uid, gid uint32) *seccomp.Filter {
	if uid != 0 || s.InstallsPackages() && s.User.UIDs.HasSeveral() {
		return profile
	}
	return profile.IgnoringChown(uid, gid, s.Policy.Seccomp != "")
}

// CheckNotNested fails inside a sandbox that denies openat2, with which lockrun resolves every untrusted path.
// Its own sandboxes must deny that call: it takes a new file's mode through memory, out of seccomp's sight.
func CheckNotNested() error {
	if _, _, errno := unix.RawSyscall6(unix.SYS_OPENAT2, 0, 0, 0, 0, 0, 0); errno == unix.ENOSYS || errno == unix.EPERM {
		if mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); mode == unix.SECCOMP_MODE_FILTER {
			return errors.New("lockrun is nested in another sandbox, such as its own, whose seccomp filter refuses openat2; run it outside that sandbox")
		}
	}
	return nil
}
