package runtime_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/test/testbed"
)

// killEach kills lockrun at seeded moments. It calls before and after around each kill.
func (b *bundle) killEach(args []string, before, after func()) {
	before()
	began := time.Now()
	b.detached(args...).ok()
	killer := testbed.NewKiller(b.t, time.Since(began))
	after()
	for kills := testbed.Kills(16); killer.Landed < kills; {
		before()
		awaitAllGone := killer.Kill(b.command(args...))
		after()
		equal(b.t, "the output", awaitAllGone(), "")
	}
}

func TestKilledAtAnyMoment(t *testing.T) {
	eachDriver(t, func(t *testing.T, newBundle func(string) *bundle) {
		template := newBundle("sleep 1000 & true")
		for _, call := range []string{"create", "run", "start", "delete --force"} {
			t.Run(call, func(t *testing.T) {
				b := *template
				b.t = t
				b.create().ok()
				dirs := b.cgroupDirs()
				cleanUp := func() {
					b.lockrun("delete", "--force", b.id).ok()
					b.isGone()
					for _, dir := range dirs {
						testbed.WaitFor(t, dir+" to go", func() bool { return !exists(dir) })
					}
				}
				cleanUp()
				b.killEach(append(strings.Fields(call), b.id), func() {
					if call != "create" && call != "run" {
						b.create().ok()
					}
				}, cleanUp)
			})
		}
	})
}

// A killed exec may have started its process, or not. It leaves no other, and the container is unharmed.
func TestKilledExec(t *testing.T) {
	b := newBundle(t, idle).up()
	b.killEach([]string{"exec", b.id, "true"}, func() {}, func() { b.is(specs.StateRunning) })
	b.exec("echo works").prints("works")
}

// race runs the same lockrun command several times at once, and returns how many succeeded.
func (b *bundle) race(args ...string) (won int) {
	output, err := os.Create(b.dir + "/output")
	testbed.Must(b.t, err)
	defer output.Close()
	var calls []*exec.Cmd
	for range 4 {
		cmd := b.command(args...)
		cmd.Stdout, cmd.Stderr = output, output
		calls = append(calls, cmd)
	}
	var racers []*testbed.Process
	for _, cmd := range calls {
		racers = append(racers, testbed.Start(b.t, cmd))
	}
	for _, racer := range racers {
		if racer.Wait().Code == 0 {
			won++
		}
	}
	return won
}

func TestRacingCalls(t *testing.T) {
	b := newBundle(t, "sleep 1000")
	for range rounds(16) {
		equal(t, "creates that won", b.race("create", b.id), 1)
		equal(t, "starts that won", b.race("start", b.id), 1)
		b.is(specs.StateRunning)
		equal(t, "forced deletes that won", b.race("delete", "--force", b.id), 4)
		b.isGone()
	}
}

// writeVersion1State writes the state file, in format 1, of a running container whose first process is pid.
func (b *bundle) writeVersion1State(pid int, startTime, boot string) {
	for name, content := range map[string]string{
		"config.json": toJSON(b.t, b.Spec),
		"container.json": fmt.Sprintf(`{"version": 1, "ociVersion": "1.3.0", "id": %q, "bundle": %q, "rootfs": %q,
			"created": "2026-01-02T03:04:05Z", "annotations": {"a": "b"}, "cgroup": {"dirs": {"": "/sys/fs/cgroup/%[1]s"}}}`, b.id, b.dir, b.rootfs),
		"process.json": fmt.Sprintf(`{"pid": %d, "startTime": %q, "boot": %q}`, pid, startTime, boot),
		"started":      "",
	} {
		testbed.WriteFile(b.t, b.state+"/"+b.id+"/"+name, content, 0o600)
	}
}

// bystander starts a process, and returns it with its start time and the boot's id.
func bystander(t *testing.T) (process *testbed.Process, startTime, boot string) {
	process = testbed.Start(t, exec.Command("sleep", "1000"))
	return process, strings.Fields(testbed.ReadFile(t, fmt.Sprintf("/proc/%d/stat", process.Cmd.Process.Pid)))[21],
		strings.TrimSpace(testbed.ReadFile(t, "/proc/sys/kernel/random/boot_id"))
}

func TestStateOfVersion1Opens(t *testing.T) {
	b := newBundle(t, "true")
	process, startTime, boot := bystander(t)
	pid := process.Cmd.Process.Pid
	b.writeVersion1State(pid, startTime, boot)
	equal(t, "state", b.inspect(), specs.State{
		Version: "1.3.0", ID: b.id, Status: specs.StateRunning, Pid: pid, Bundle: b.dir, Annotations: map[string]string{"a": "b"},
	})
	b.lockrun("kill", b.id).ok()
	equal(t, "the signal", process.Wait().Code, -15)
}

func TestReusedPidIsNeverSignalled(t *testing.T) {
	b := newBundle(t, "true")
	process, startTime, boot := bystander(t)
	for _, identity := range [][2]string{{startTime + "1", boot}, {startTime, "an earlier boot"}} {
		b.writeVersion1State(process.Cmd.Process.Pid, identity[0], identity[1])
		b.is(specs.StateStopped)
		b.lockrun("kill", b.id, "KILL").fails("not running")
		b.exec("true").fails("stopped")
		b.lockrun("delete", "--force", b.id).ok()
		b.isGone()
		equal(t, "the other process lives", alive(process.Cmd.Process.Pid), true)
	}
}

func TestDamagedStateIsDeleted(t *testing.T) {
	needCgroups(t)
	b := newBundle(t, idle).up()
	pid := b.inspect().Pid
	testbed.WriteFile(t, b.state+"/"+b.id+"/process.json", `{"pid`, 0o600)
	b.lockrun("state", b.id).fails("process.json is damaged")
	b.lockrun("delete", "--force", b.id).ok()
	b.isGone()
	testbed.WaitFor(t, "the process to end", func() bool { return !alive(pid) })
}

func TestStateOfALaterVersionIsLeftAlone(t *testing.T) {
	b := newBundle(t, "true")
	record := testbed.WriteFile(t, b.state+"/later/container.json", `{"version": 2}`, 0o600)
	b.lockrun("delete", "--force", "later").fails("version 2")
	equal(t, "it is still there", exists(record), true)
}
