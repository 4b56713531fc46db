// Package kernel tells the version of the running kernel, for the few features that cannot be probed.
package kernel

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// IsAtLeast reports whether the kernel is Linux major.minor or later.
func IsAtLeast(major, minor int) bool {
	var name unix.Utsname
	_ = unix.Uname(&name)
	var hasMajor, hasMinor int
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &hasMajor, &hasMinor)
	return hasMajor > major || hasMajor == major && hasMinor >= minor
}
