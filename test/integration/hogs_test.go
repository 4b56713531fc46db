package integration

import (
	"slices"
	"testing"
	"time"

	"github.com/lockrun/lockrun/test/testbed"
)

// These use resources without any bound of their own, so a fault in lockrun would take the machine down.
func TestHogsAreContained(t *testing.T) {
	if scenario := testbed.Scenario(); scenario != "root" && scenario != "user" {
		t.Skip("needs a guest of make test-vm")
	}
	for name, test := range map[string]struct {
		script        string
		options       []string
		reason, limit string
	}{
		"fork bomb":      {"f() { while :; do (f &); done; }; f 2>/dev/null | cat & read line </dev/ptmx", []string{"--pids", "24"}, "timeout", "pids"},
		"memory hog":     {"exec tail /dev/zero", []string{"-m", "48M"}, "oom", "memory"},
		"disk filler":    {"exec cat /dev/zero >/tmp/file", []string{"--disk", "16M"}, "exit", "disk"},
		"endless output": {"yes >&2 & exec yes", []string{"--max-output", "1K"}, "timeout", "max-output"},
	} {
		t.Run(name, func(t *testing.T) {
			// Serial, since a hog would starve the other tests.
			c, sleep := newSerialCaller(t), uniqueSleep()
			var o outcome
			var r result
			timeout := testbed.Patience
			if test.reason == "timeout" {
				timeout = 2 * time.Second
			}
			// On a slow machine the time can run out before the hog has got going.
			for ; timeout <= testbed.Patience && !slices.Contains(r.LimitsReached, test.limit); timeout *= 2 {
				o, r = c.runForResult(test.reason, shell("setsid "+sleep+" & "+test.script, append(test.options, "-t", timeout.String())...)...)
			}
			o.check(slices.Contains(r.LimitsReached, test.limit), "%q among the limits reached in %+v", test.limit, r)
			o.check(len(o.Stdout)+len(o.Stderr) < 4096 && len(processesRunning(sleep)) == 0, "little output, and no survivor")
		})
	}
}
