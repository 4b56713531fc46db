package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// ownBoxes gives the caller a data directory that no other test uses, and returns the directory of its boxes.
func (c *caller) ownBoxes() string {
	c.setenv("LOCKRUN_HOME", c.top+"/store")
	return c.top + "/store/data/boxes"
}

func wantEmptyDir(t *testing.T, dir string) {
	t.Helper()
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		t.Errorf("%s holds %v", dir, entries)
	}
}

func cgroupsOfKeeper(pid int) []string {
	return cgroupsBeneath("/sys/fs/cgroup", fmt.Sprintf("lockrun-%d-", pid))
}

func awaitKeeperGone(t *testing.T, pid int) {
	t.Helper()
	testbed.WaitFor(t, "the keeper and its cgroups to go", func() bool { return !isAlive(pid) && len(cgroupsOfKeeper(pid)) == 0 })
}

func TestBoxKeepsItsFiles(t *testing.T) {
	b, sleep := newCaller(t).newBox(), uniqueSleep()
	const files = `w ~/h "${TMPDIR:-/tmp}/t"`
	b.exec(`for f in ` + files + `; do echo kept > "$f"; done`).exits(0)
	for _, end := range []func(){
		func() { b.do("stop").exits(0) },
		b.crash,
		func() {
			b.do("pause").exits(0)
			b.crash()
		},
	} {
		pid := b.inspect().Pid
		b.exec(sleep + " &").exits(0)
		awaitRunning(t, sleep, 1)
		end()
		awaitRunning(t, sleep, 0)
		awaitKeeperGone(t, pid)
		b.exec("true").isRefused("stopped", "box start")
		b.do("start").exits(0)
		b.exec("cat " + files).prints("kept\nkept\nkept\n")
	}
}

func TestBoxOutlivesItsMaker(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	b := c.nameBox()
	// The reader waits for every holder of the pipe, and the maker's whole group is killed.
	c.outside("setsid bash -c '$LOCKRUN box create " + b.name + " 7>&1; kill -9 0' | cat").prints(b.name + "\n")
	c.dir, c.env = "/", append(c.env, "PATH=/nowhere", "HOME=/nowhere")
	b.do("stop").exits(0)
	b.do("start").exits(0)
	b.exec("echo $PATH").prints(systemPath + "\n")
}

func TestBoxIsItsOwnersAlone(t *testing.T) {
	skipIfShort(t)
	needRoot(t)
	c := newCaller(t)
	c.ownBoxes()
	b := c.newBox()
	binary := c.writeProgram("lockrun", testbed.ReadFile(t, testbed.Binary(t)))
	asNobody := "setpriv --reuid=65534 --regid=65534 --clear-groups "
	c.outside(asNobody + binary + " box exec " + b.name + " -- true").isRefused("permission denied")

	const knock = `python3 -c "import socket; s = socket.socket(socket.AF_UNIX); s.connect('socket'); s.send(b'\x0a\0\0\0\x06\0\0\0status'); print(s.recv(999))"`
	c.dir = b.inspect().Dir
	c.outside("chmod 777 . socket; " + knock + " | grep -c running").prints("1\n")
	o := c.outside(asNobody + knock)
	o.check(!strings.Contains(o.Stdout, "running"), "no answer for another user")
	c.dir = c.top
}

func TestBoxesAreHiddenFromSandboxes(t *testing.T) {
	c := newCaller(t)
	boxes := c.ownBoxes()
	b := c.newBox()
	script := "cat " + boxes + "/" + b.name + "/box.json"
	c.outside(script).exits(0)
	for _, option := range []string{"-r", "-w", "--cow"} {
		c.inside(script, option, c.top).fails("")
	}
	c.inside("true", "-r", boxes).isRefused(boxes)
}

func TestBoxRefusesASharedPathThatMoved(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.mkdir("sub")
	c.write(c.home+"/secrets/key", "text")
	b := c.newBox("-w", ".", "-r", "sub:/data")
	b.exec("cd " + c.dir + " && mv sub old && ln -s " + c.home + "/secrets sub")
	b.do("stop").exits(0)
	c.outside("test -L sub || { rmdir sub; ln -s " + c.home + "/secrets sub; }").exits(0)
	b.do("start").isRefused("now leads to", "secrets")
}

func TestBoxPause(t *testing.T) {
	b := newCaller(t).newBox("-w", ".")
	ticks := func() int64 { return b.stat("ticks").Size }
	b.write("ticks", "")
	job := b.detach("while :; do echo >> "+b.dir+"/ticks; sleep 0.02; done", "-t", "4")
	testbed.WaitFor(t, "a tick", func() bool { return ticks() > 0 })
	b.do("pause").exits(0)
	frozen := ticks()
	if strings.Contains(b.do("jobs").Stdout, "exited") {
		t.Skip("this machine took the whole time limit to pause")
	}
	b.exec("true").isRefused("paused", "box resume")
	b.do("wait", job, "-t", "4.5").exits(124).says("still running")
	if ticks() != frozen {
		t.Error("the job ran while the box was paused")
	}
	b.do("resume").exits(0)
	b.execForResult("timeout", "wait", job)
	if ticks() == frozen {
		t.Error("the job had no time left after the pause")
	}

	sleep, pid := uniqueSleep(), b.inspect().Pid
	b.detach(sleep)
	b.do("pause").exits(0)
	b.do("rm").exits(0)
	wantRunning(t, sleep, 0)
	awaitKeeperGone(t, pid)
}

func TestBoxIdleTimeout(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox("--idle-timeout", "2")
	b.exec("sleep 2.5; echo kept > file").exits(0)
	pid := b.inspect().Pid
	b.awaitState("stopped")
	awaitKeeperGone(t, pid)
	b.do("read", "file").prints("kept\n")
}

func TestBoxTTL(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, meanwhile := range map[string]func(b testBox){
		"busy":    func(b testBox) { b.detach(uniqueSleep()) },
		"stopped": func(b testBox) { b.do("stop").exits(0) },
		"crashed": func(b testBox) {
			b.crash()
			time.Sleep(time.Until(b.inspect().Expires))
			b.box("gc").prints("removed, past their --ttl: " + b.name + "\n")
		},
		"paused": func(b testBox) {
			b.do("pause").exits(0)
			time.Sleep(time.Until(b.inspect().Expires) + 200*time.Millisecond)
			b.box("gc").prints("")
			b.do("resume").exits(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCaller(t)
			boxes := c.ownBoxes()
			b := c.newBox("--ttl", secondsToAct(3))
			pid := b.inspect().Pid
			meanwhile(b)
			testbed.WaitFor(t, "the box to go", func() bool {
				entries, _ := os.ReadDir(boxes)
				return len(entries) == 0
			})
			awaitKeeperGone(t, pid)
		})
	}
}

func TestBoxRefusals(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	boxes := c.ownBoxes()
	for _, name := range []string{"../x", ".x", "a b", "é", strings.Repeat("x", 65)} {
		c.box("create", name).isRefused("cannot name a box")
	}
	c.box("create", "x", "-w", "missing").isRefused("missing")
	c.box("create", "x", "--seccomp", c.write("bad.json", "{")).isRefused("--seccomp")
	c.box("create", "x", "--isolation", "landlock", "--hide", ".").isRefused("--hide needs namespaces")
	c.box("create", "x", "--isolation", "landlock", "--image", "app").isRefused("--image needs namespaces")
	c.box("create", "x", "--strict", "--disk", "1M").isRefused("--strict")
	c.inside("true", "--ttl", "1").isRefused("box create")
	wantEmptyDir(t, boxes)
	c.box("exec", "x", "--", "true").isRefused("no box named x")
	c.box("stop", "x", "--json").exits(125).hasInStderr(`"code":"no-such-box"`)

	c.setenv("LOCKRUN_MAX_BOXES", "1")
	b := c.newBox()
	b.do("create").isRefused("exists already")
	c.box("create", "x").isRefused("too many boxes", "LOCKRUN_MAX_BOXES")
	b.do("stop").exits(0)
	c.outside(`sed -i 's/"version": 1/"version": 3/' ` + boxes + "/" + b.name + "/box.json").exits(0)
	b.do("start").isRefused("format 3")
	b.do("rm").isRefused("format 3", "-f")
}

func TestKilledBoxCalls(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	boxes, sleep := c.ownBoxes(), uniqueSleep()
	b, other := c.newBox(), c.nameBox()
	b.exec("echo kept > file").exits(0)
	killer := testbed.NewKiller(t, 30*time.Millisecond)
	for i := range testbed.Kills(30) {
		args := [][]string{
			{"create", other.name}, {"rm", "-f", other.name}, {"fork", b.name, other.name}, {"rm", "-f", other.name},
			{"stop", b.name}, {"start", b.name}, {"exec", b.name, "--", "sh", "-c", sleep},
		}[i%7]
		if i%7 == 6 {
			b.do("start").exits(0)
		}
		killer.Kill(c.lockrun(append([]string{"box"}, args...)...))()
		awaitRunning(t, sleep, 0)
		if i%7 == 4 {
			if pid := b.inspect().Pid; pid > 0 {
				_ = unix.Kill(pid, unix.SIGKILL) // it may be stopping
				awaitKeeperGone(t, pid)
			}
		}
	}
	b.do("start").exits(0)
	b.exec("cat file").prints("kept\n")
	c.box("rm", "-f", b.name, other.name).exits(0)
	c.box("gc").exits(0)
	wantEmptyDir(t, boxes)
	c.outside("! grep -sl '" + boxes[:len(boxes)-1] + "[s]' /proc/[0-9]*/cmdline").prints("")
}
