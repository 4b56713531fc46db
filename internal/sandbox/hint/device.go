package hint

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/sandbox/device"
)

// forDevice returns the hint for a command that names a device which it was not given, or nil.
func (c Command) forDevice() event.Event {
	if len(c.Args) > 0 && device.IsGPUTool(filepath.Base(c.Args[0])) && !c.Sandbox.Policy.HasDevices() {
		return event.GPUNotGiven{}
	}
	for _, word := range c.Args {
		if _, value, isOption := strings.Cut(word, "="); isOption { // as in dd's if=PATH
			word = value
		}
		if !filepath.IsAbs(word) || namesDescriptor(word) {
			continue
		}
		real, _ := hostpath.Trace(word)
		if info, err := os.Stat(real); err != nil || info.Mode()&os.ModeDevice == 0 || c.hasDevice(real) {
			continue
		}
		if device.IsOfGPU(real) && c.Sandbox.Policy.GPU == "" {
			return event.GPUNotGiven{}
		}
		return event.DeviceNotGiven{Path: word}
	}
	return nil
}

// hasDevice is also true of one that the user has hidden.
func (c Command) hasDevice(real string) bool {
	m := c.Sandbox.View.Covering(real)
	return m != nil && m.Dest == real || slices.Contains(landlock.PlainDevices, real) || hostpath.WithinAny(real, "/dev/pts", "/dev/ptmx")
}
