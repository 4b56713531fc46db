package integration

import (
	"fmt"
	"strings"
	"testing"
)

func TestBoxOutlastsItsLimits(t *testing.T) {
	c := newCaller(t)
	probe := c.probePath()
	b, spared := c.newBox("-r", probe, "-m", "48M", "--pids", "20"), uniqueSleep()
	b.do("sh", "kept=yes; "+spared+" &").exits(0)

	b.exec(probe + " use 8 0").prints("ok\n")
	o, _ := b.execForResult("oom", "exec", "--", probe, "use", "96", "600")
	o.exits(137).says("48M")
	b.execForResult("oom", "sh", probe+" use 96 600")
	b.execForResult("exit", "exec", shell("exit 137")...)
	o, r := b.execForResult("cpu-time", "exec", "--cpu-time", "0.3", "--", probe, "spin", "600")
	o.exits(124).check(strings.Contains(strings.Join(r.Degraded, ";"), "--cpu-time"), "the weaker method in %+v", r)
	b.do("sh", "echo $kept").prints("yes\n")
	wantRunning(t, spared, 1)

	b.exec("for i in $(seq 60); do sleep 600 & done; wait", "-t", "60").hasInStderr("--pids")
	b.do("stop").exits(0)
}

func TestBoxLimitsApplyToEachCommand(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox("-t", "2", "--max-output", "4")
	b.exec("sleep 600").exits(124)
	b.exec("sleep 2.5; echo 123456", "-t", "600").prints("126\n")
}

func TestBoxDisk(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox("--disk", "4M")
	if degraded := strings.Join(b.inspect().Degraded, ";"); !strings.Contains(degraded, "--disk") {
		t.Errorf("the weaker method is not named in %q", degraded)
	}
	b.exec("head -c 1M /dev/zero > ~/small").exits(0)
	b.exec("head -c 64M /dev/zero > large").hasInStderr("--disk").check(b.exec("test $(wc -c < large) -le 4194304").Code == 0, "a file within the cap")
	b.exec("echo more > more").fails("")
	b.exec("rm large && test -s ~/small").exits(0)
	b.exec("echo more > more").exits(0)
	b.exec("for i in $(seq 500); do head -c 1M /dev/zero > $i; sleep 0.05; done").exits(137).says("--disk")
	b.exec("test $(ls | wc -l) -lt 250 && rm *").exits(0)
}

func TestBoxOnAFullDisk(t *testing.T) {
	needRoot(t)
	c := newCaller(t)
	c.setenv("LOCKRUN_HOME", c.mkdir("small"))
	c.afterMounting("mount -t tmpfs -o size=2M small small")
	c.finish(c.program(append(c.wrapper, "sh", "-c", `
		box() { $LOCKRUN box "$@"; }
		box create full && box exec full --detach -- sh -c 'echo kept > file; sleep 0.2; cat /dev/zero > large; exit 7'
		box wait full 1; echo $?
		box stop full; cat /dev/zero > small/rest
		box start full && box read full file
		box rm -f full`)...)).prints("full\n1\n7\nkept\n")
}

func TestDiskCountsDeletedFilesThatAreOpen(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	const hoard = `import tempfile, time
held = [tempfile.TemporaryFile(buffering=0) for _ in range(8)]
for file in held: file.write(b"x" * 2**20)
time.sleep(%d)`
	c.newBox("--disk", "16M").do("exec", python(fmt.Sprintf(hoard, 2))...).exits(0)
	c.newBox("--disk", "4M").do("exec", python(fmt.Sprintf(hoard, 600))...).exits(137).says("--disk")
	c.run(python(fmt.Sprintf(hoard, 600), onHost("--disk", "4M")...)...).exits(137).says("--disk")
}
