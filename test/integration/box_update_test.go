package integration

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lockrun/lockrun/test/testbed"
)

func decodeStdout[T any](o outcome) (value T) {
	o.t.Helper()
	testbed.Must(o.t, json.Unmarshal([]byte(o.exits(0).Stdout), &value))
	return value
}

// stored returns what a failed update must leave as it is.
func (b testBox) stored() string {
	dir := b.inspect().Dir
	return testbed.ReadFile(b.t, dir+"/policy.toml") + testbed.ReadFile(b.t, dir+"/box.json")
}

func TestBoxLabels(t *testing.T) {
	skipIfShort(t)
	skipInGuest(t)
	c := newCaller(t)
	key := c.nameBox().name // other tests share the data directory
	a, b, fork := c.newBox("--label", key+"=a=1", "--label", "bare"), c.newBox("--label", key+"=b"), c.nameBox()
	c.box("ls", "-q", "--label", key+"=a=1").prints(a.name + "\n")
	c.box("ls", "-q", "--label", key, "--label", "bare").prints(a.name + "\n")
	c.box("ls", "-q", "--label", key+"=").prints("")
	b.do("stop").exits(0)
	updated := b.do("update", "--unlabel", key, "--label", "x=1", "--label", "x=2", "--json")
	labels := decodeStdout[struct{ Labels map[string]string }](updated).Labels
	updated.check(len(labels) == 1 && labels["x"] == "2", "only the label x=2")
	a.do("update", "--label", key+"=c").prints("")
	a.do("fork", fork.name).exits(0)
	listed := c.box("ls", "-q", "--label", key+"=c")
	listed.check(len(strings.Fields(listed.Stdout)) == 2 && strings.Contains(listed.Stdout, fork.name), "the box and its fork")
	a.do("update", "--label", "=x").isRefused("--label", "KEY=VALUE")
	a.do("update", "--unlabel", "typo").isRefused("typo", "no label")
	c.inside("true", "--label", "x=1").isRefused("--label", "box create")
}

func TestBoxUpdateSetsMemoryWhereThereWasNoLimit(t *testing.T) {
	c := newCaller(t)
	probe := c.probePath()
	b := c.newBox("-r", probe)
	b.exec(probe + " use 96 0").prints("ok\n")
	b.do("exec", "-d", "--", "sh", "-c", "read go; exec "+probe+" use 96 600").prints("1\n")
	b.do("pause").exits(0)
	b.do("update", "-m", "48M").exits(0)
	b.do("resume").exits(0)
	b.do("send", "1", "go").exits(0)
	b.do("wait", "1").exits(137).says("48M")
	b.do("update", "-m", "160M").exits(0)
	b.exec(probe + " use 96 0").prints("ok\n")
	b.do("update", "-m", "0").exits(0)
	b.do("exec", "-d", "--", probe, "use", "64", "600").prints("2\n")
	testbed.WaitFor(t, "stats to show the job's memory", func() bool { return b.stats().Memory >= 64<<20 })
	before := b.stored()
	b.do("update", "--label", "a=b", "--ttl", "1h", "-m", "32M").isRefused("--memory 32M", "is using")
	if after := b.stored(); after != before || b.inspect().Commands != 1 {
		t.Errorf("a refused update changed the box from\n%s\nto\n%s", before, after)
	}
}

func TestBoxUpdateReachesRunningProcessesAndTheShell(t *testing.T) {
	skipInGuest(t)
	const forkMany = "(for i in $(seq 40); do sleep 0.4 & done; wait)"
	b := newCaller(t).newBox("--disk", "1M")
	b.do("sh", "head -c 2M /dev/zero > large").hasInStderr("--disk")
	b.do("mkdir", "dir").isRefused("--disk")
	b.do("update", "--disk", "64M").exits(0)
	b.do("sh", "head -c 8M /dev/zero > large && rm large").exits(0)
	b.do("exec", "-d", "--", "sh", "-c", "read go; "+forkMany).prints("1\n")
	b.do("update", "--pids", "20", "--disk", "2M").exits(0)
	b.do("send", "1", "go").exits(0)
	waited := b.do("wait", "1")
	waited.check(waited.Code != 0, "the job to fail at the new --pids")
	b.do("update", "--pids", "0").exits(0)
	lifted := b.do("sh", forkMany).exits(0)
	lifted.check(lifted.Stderr == "", "no fork to be refused") // bash retries one, and may still succeed
	lifted.check(strings.Contains(strings.Join(b.inspect().Degraded, ";"), "--disk"), "--disk among the weaknesses")
	b.exec("head -c 8M /dev/zero > large").hasInStderr("2M")
}

func TestBoxUpdateSetsOrRefusesCPUs(t *testing.T) {
	c := newCaller(t)
	b := c.newBox("-r", c.probePath())
	before := b.stored()
	if o := b.do("update", "--cpus", "0.05"); o.Code != 0 {
		o.isRefused("--cpus needs a cgroup").check(b.stored() == before, "no change")
		b.do("stop").exits(0)
		b.do("update", "--cpus", "0.05") // it is either refused again, or enforced by the next start
		b.do("start").exits(0)
		return
	}
	_, r := b.execForResult("exit", "exec", "--", "sh", "-c", "timeout 0.6 "+c.probePath()+" spin 600; true")
	if r.CPUMillis > 0.15*r.WallMillis {
		t.Errorf("used %v ms of CPU time in %v ms", r.CPUMillis, r.WallMillis)
	}
}

func TestBoxUpdateOfCommandLimitsAndLifetimes(t *testing.T) {
	skipIfShort(t)
	skipInGuest(t)
	c := newCaller(t)
	b := c.newBox("--ttl", "1h")
	b.do("update", "-t", "0.2", "--max-output", "4", "--ttl", "0").exits(0)
	b.exec("sleep 600").exits(124)
	b.exec("sleep 0.4; echo 123456", "-t", "0").prints("126\n").check(b.inspect().Expires.IsZero(), "no expiry")
	b.do("allow") // where it works, it must not bring back the policy from the start
	b.do("update", "--on-idle", "remove").isRefused("--idle-timeout")
	b.do("update", "--image", "x").isRefused("--image", "fixed")
	b.do("update").isRefused("nothing to change")
	b.do("update", "--idle-timeout", "0.3").exits(0).check(strings.Contains(b.stored(), `timeout = "200ms"`), "the timeout to be stored")
	testbed.WaitFor(t, "the box to stop although stats is called", func() bool { return b.stats().State == "stopped" })

	dir := b.inspect().Dir
	b.do("update", "--ttl", "1h").exits(0).check(time.Until(b.inspect().Expires) > 59*time.Minute, "an hour to live")
	b.exec("true").isRefused("is stopped")
	b.do("update", "--ttl", "0.2").exits(0)
	testbed.WaitFor(t, "the stopped box to be removed with no further call", func() bool {
		_, err := os.Stat(dir)
		return err != nil
	})

	strict := c.nameBox()
	if strict.do("create", "--strict").Code == 0 {
		strict.do("update", "--disk", "1G").isRefused("--strict", "--disk")
		strict.do("stop").exits(0)
		strict.do("update", "--disk", "1G").isRefused("--strict", "--disk")
		strict.do("start").exits(0)
	}
}

func (b testBox) restart() {
	b.t.Helper()
	b.do("stop").exits(0)
	b.do("start").exits(0)
}

func TestBoxUpdateOfShares(t *testing.T) {
	needMounts(t)
	skipInGuest(t)
	c := newCaller(t)
	for _, name := range []string{"first/f", "second/f", "third/f", "data/f", "data/key", "other/f"} {
		c.write(name, name)
	}
	b := c.newBox("--cow", "first:/first", "--cow", "second:/second")
	b.exec("echo 1 > /first/f; echo 2 > /second/f").exits(0)
	testbed.Must(t, os.Symlink("data", c.path("link")))
	b.do("update", "--cow", "third:/third", "--cow", "first:/first", "-w", "link:/data", "--hide", "data/key").exits(0).says("until it is stopped")
	b.exec("cat /data/f").fails("No such file")
	b.restart()
	b.exec("cat /first/f /second/f /third/f /data/f; echo new > /data/f; ! cat /data/key").prints("1\n2\nthird/fdata/f")
	c.wantFile("data/f", "new\n")

	before := b.stored()
	b.do("update", "--unshare", "first").isRefused("--cow", "cannot be removed")
	b.do("update", "--cow", "other:/second").isRefused("--cow", "cannot be removed")
	b.do("update", "-m", "1G", "-r", "missing").isRefused("missing", "no such file")
	b.do("update", "--unshare", "other").isRefused("nothing shares").check(b.stored() == before, "no change")

	b.do("stop").exits(0)
	testbed.Must(t, os.Remove(c.path("link")))
	testbed.Must(t, os.Symlink("other", c.path("link")))
	b.do("start").isRefused("it now leads to")
	b.do("update", "--unshare", "/data", "--unshare", "data/key").exits(0).saysNothing()
	b.do("update", "-r", "link:/data").exits(0)
	b.do("start").exits(0)
	b.exec("cat /data/f; touch /data/f").hasStdout("other/f").fails("Read-only")

	late := c.newBox()
	c.write("other/f", "edited before it was shared")
	late.do("update", "--cow", "other:/other").exits(0)
	late.restart()
	late.exec("echo applied > /other/f").exits(0)
	late.do("apply").exits(0)
	c.wantFile("other/f", "applied\n")

	c.newBox(onHost("-w", "data")...).do("update", "--hide", "data/key").isRefused("--hide", "namespaces")
}

type boxStats struct {
	Name, State string
	Processes   int
	Memory      int64   `json:"memory_bytes"`
	MemoryLimit int64   `json:"memory_limit_bytes"`
	Disk        int64   `json:"disk_bytes"`
	CPUMillis   float64 `json:"cpu_ms"`
	CPUPercent  float64 `json:"cpu_percent"`
}

func (b testBox) stats() boxStats {
	b.t.Helper()
	return decodeStdout[[]boxStats](b.do("stats", "--json"))[0]
}

func TestBoxStats(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	b := c.newBox("-r", c.probePath(), "-m", "256M")
	b.exec("head -c 3M /dev/zero > file").exits(0)
	if s := b.stats(); s.Processes != 0 || s.Disk < 3<<20 || s.Disk > 4<<20 || s.MemoryLimit != 256<<20 || s.CPUPercent != 0 {
		t.Errorf("an idle box: %+v", s)
	}
	b.do("exec", "-d", "--", c.probePath(), "spin", "600000").exits(0)
	testbed.WaitFor(t, "stats to show the job", func() bool {
		s := b.stats()
		return s.Processes == 1 && s.CPUPercent > 0 && s.CPUMillis >= 50
	})
	b.do("kill", "1").exits(0)
	if s := b.stats(); s.Processes != 0 || s.CPUMillis < 50 {
		t.Errorf("after the job: %+v", s)
	}
	b.do("stop").exits(0)
	table := b.do("stats")
	table.check(strings.Contains(strings.Join(strings.Fields(table.Stdout), " "), b.name+" stopped 0B / 256M 0.0% 0 3."), "a row for the stopped box")
	c.box("stats", b.name, "no-such").isRefused("no box named no-such")
}
