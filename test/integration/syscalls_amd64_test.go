package integration

import (
	"testing"

	"golang.org/x/sys/unix"
)

// x86-64 still has these calls, although the C library now uses their *at forms.
func TestOlderCallsAreRefusedToo(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.write("file", "")
	c.wantRefused([]string{"-w", "."},
		systemCall{"open", unix.SYS_OPEN, `b"opened", os.O_CREAT, 0o4600`},
		systemCall{"mknod", unix.SYS_MKNOD, `b"made", 0o104600, 0`},
	)
	c.wantRefused(onHost(),
		systemCall{"lchown", unix.SYS_LCHOWN, `b"file", -1, os.getgid()`},
		systemCall{"utime", unix.SYS_UTIME, `b"file", None`},
		systemCall{"utimes", unix.SYS_UTIMES, `b"file", None`},
		systemCall{"futimesat", unix.SYS_FUTIMESAT, `cwd, b"file", None`},
	)
}
