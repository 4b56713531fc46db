package oci

import (
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/moby/sys/userns"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const (
	threadLabelFile = "/proc/thread-self/attr/apparmor/current"
	// shippedLabel is what packaging/apparmor/lockrun gives. That profile confines nothing, and only permits user namespaces.
	shippedLabel = "lockrun (unconfined)"
)

// LeaveAppArmorProfile takes the calling goroutine, and the processes that it starts, out of the profile that lockrun ships.
// Engines' container profiles accept signals from "unconfined" and from a few runtimes by name, and lockrun is not among those.
// A rootless runtime keeps the profile for the verbs that start a container's process, which needs it to make user namespaces.
func (r Runtime) LeaveAppArmorProfile(verb string) {
	if slices.Contains([]string{"create", "run", "exec"}, verb) && (os.Geteuid() != 0 || userns.RunningInUserNS()) {
		return
	}
	if err := leaveShippedProfile(); err != nil {
		r.Events.Emit(event.Failure{Err: fmt.Errorf("leave lockrun's AppArmor profile: %w", err)})
	}
}

// leaveShippedProfile never leaves a profile that confines lockrun. A label belongs to a thread, so the goroutine stays on its own.
func leaveShippedProfile() error {
	if textfile.Kernel(threadLabelFile) != shippedLabel {
		return nil
	}
	runtime.LockOSThread()
	return os.WriteFile(threadLabelFile, []byte("changeprofile unconfined"), 0)
}
