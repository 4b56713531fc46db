package runtime_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestKilledAtAnyMoment(t *testing.T) {
	eachDriver(t, func(t *testing.T, newBundle func(string) *bundle) {
		b := newBundle("sleep 1000")
		began := time.Now()
		b.create().ok()
		span, dirs := time.Since(began), b.cgroupDirs()
		b.lockrun("delete", "--force", b.id).ok()

		random := rand.New(rand.NewPCG(1, 2))
		for round := range rounds(96) {
			// Every process that lockrun starts holds this pipe, so its end shows that none is left.
			reader, writer, err := os.Pipe()
			testbed.Must(t, err)
			cmd := b.command([]string{"create", "run"}[round%2], b.id)
			cmd.Stdout, cmd.Stderr = writer, writer
			testbed.Must(t, cmd.Start())
			testbed.Must(t, writer.Close())
			time.Sleep(time.Duration(random.Float64() * float64(span)))
			testbed.Must(t, cmd.Process.Kill())
			_ = cmd.Wait()

			b.lockrun("delete", "--force", b.id).ok()
			b.isGone()
			testbed.Must(t, reader.SetDeadline(time.Now().Add(testbed.Patience)))
			if output, err := io.ReadAll(reader); err != nil || len(output) > 0 {
				t.Fatalf("round %d: a process is left, or lockrun failed: %v, %q", round, err, output)
			}
			testbed.Must(t, reader.Close())
			for _, dir := range dirs {
				testbed.WaitFor(t, fmt.Sprintf("%s to go, in round %d", dir, round), func() bool { return !exists(dir) })
			}
		}
	})
}

// race starts a call several times at once, and counts those that succeed.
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

// writeVersion1State writes, by hand, the state of a running container whose first process is pid.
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
