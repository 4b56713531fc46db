//go:build !amd64

package restart

import "github.com/lockrun/lockrun/internal/seccomp"

// On arm64 the kernel keeps an interrupted call's result where no tracer can change it.
const isSupported = false

func restartIf(int, func(int, seccomp.Call) bool) {}
