package main

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// spareDescriptors is more than lockrun opens before the Go runtime sets up its poller. The runtime crashes
// if no descriptor is free for that. Afterwards, running out of descriptors is an ordinary error.
const spareDescriptors = 24

// checkDescriptors fails if too few descriptors are free. The kernel hands out the lowest free number,
// so it is enough to test one number near the limit.
func checkDescriptors() error {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return nil
	}
	first := int(limit.Cur) - spareDescriptors
	if _, err := unix.FcntlInt(uintptr(first), unix.F_GETFD, 0); first < 0 || err == nil {
		return fmt.Errorf("%w: fewer than %d descriptors are free under the limit of %d; raise it with ulimit -n", unix.EMFILE, spareDescriptors, limit.Cur)
	}
	return nil
}
