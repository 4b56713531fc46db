package result

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sandbox/limits"
)

func exited(code int) unix.WaitStatus { return unix.WaitStatus(code << 8) }

func TestEndingDecidesReasonAndExitCode(t *testing.T) {
	for _, c := range []struct {
		status   unix.WaitStatus
		reached  limits.Set
		reason   string
		exitCode int
		signal   int
		options  []string
	}{
		{status: exited(0), reason: "exit"},
		{status: exited(3), reason: "exit", exitCode: 3},
		{status: unix.WaitStatus(unix.SIGTERM), reason: "signal", exitCode: 143, signal: 15},
		{StatusKilled, limits.Timeout, "timeout", 124, 9, []string{"timeout"}},
		{StatusKilled, limits.CPUTime | limits.Memory, "cpu-time", 124, 9, []string{"cpu-time", "memory"}},
		{StatusKilled, limits.Memory | limits.OuterMemory, "oom", 137, 9, []string{"memory"}},
		{exited(137), limits.Memory, "oom", 137, 0, []string{"memory"}},
		{exited(1), limits.Memory, "exit", 1, 0, []string{"memory"}},
		{exited(0), limits.Pids | limits.Disk, "exit", 0, 0, []string{"disk", "pids"}},
	} {
		r, signal := New(), 0
		if r.SetEnding(c.status, c.reached); r.Signal != nil {
			signal = *r.Signal
		}
		if r.Reason != c.reason || r.ExitCode != c.exitCode || signal != c.signal || !slices.Equal(r.LimitsReached, c.options) {
			t.Errorf("%+v: got %+v with signal %d", c, r, signal)
		}
	}
}

func TestTruncationIsListedOnceAndInOrder(t *testing.T) {
	r := New()
	r.SetTruncated(true)
	r.SetEnding(StatusKilled, limits.Timeout|limits.Disk)
	r.SetTruncated(true)
	if want := []string{"disk", "max-output", "timeout"}; !r.OutputTruncated || !slices.Equal(r.LimitsReached, want) {
		t.Errorf("got %+v", r)
	}
}

func TestFailureClaimsNothing(t *testing.T) {
	text, err := json.Marshal(Failure(errors.New("no way")))
	want := `{"version":1,"reason":"setup","exit_code":125,"signal":null,"error":"no way","wall_ms":0,"cpu_ms":0,"peak_memory_bytes":0,` +
		`"output_truncated":false,"enforced":{"isolation":"none","landlock_abi":0,"seccomp":false,"limits":"none"},` +
		`"degraded":[],"limits_reached":[],"changes":[],"applied":false,"refused":[]}`
	if string(text) != want {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestFileFollowsNoLinkThatTheCommandLeft(t *testing.T) {
	for name, tamper := range map[string]func(path, victim string) error{
		"the file": func(path, victim string) error { return errors.Join(os.Remove(path), os.Symlink(victim, path)) },
		"its directory": func(path, victim string) error {
			return errors.Join(os.RemoveAll(filepath.Dir(path)), os.Symlink(filepath.Dir(victim), filepath.Dir(path)))
		},
	} {
		path, victim := t.TempDir()+"/result", t.TempDir()+"/result"
		file, err := OpenFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if err := errors.Join(os.WriteFile(victim, []byte("kept"), 0o600), tamper(path, victim), file.Write(New())); err != nil {
			t.Fatal(err)
		}
		written, _ := os.ReadFile(path)
		kept, _ := os.ReadFile(victim)
		if string(kept) != "kept" || !strings.HasPrefix(string(written), `{"version":1`) {
			t.Errorf("a link for %s: the result is %q, and the link's target has %q", name, written, kept)
		}
	}
}
