package integration

import (
	"os"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// Mounting the share covers the link that led to it, so the same path then leads elsewhere.
func TestLinksCannotDivertWhatNarrowsAShare(t *testing.T) {
	const turnLinks = "mkdir -p x/data && ln -s .. x/data/turn && ln -s x/data/turn mnt"
	c, root := newCaller(t), testbed.Busybox(t)
	c.write("secret", "text")
	c.write("kept/file", "text")
	for _, narrowing := range [][]string{{"--hide", "secret"}, {"-r", "kept"}} {
		options := append([]string{"--rootfs", root, "-w", ".:/mnt/data"}, narrowing...)
		c.inside("cat /mnt/data/secret && echo > /mnt/data/kept/file", options...).fails("")
	}
	c.outside("cd " + root + " && " + turnLinks).exits(0)
	c.inside("cat /x/data/secret", "--rootfs", root, "-w", ".:/mnt/data", "--hide", "secret").isRefused("/mnt/data", "link")
	c.inside("echo > /x/data/kept/file", "--rootfs", root, "-w", ".:/mnt/data", "-r", "kept").isRefused("/mnt/data", "link")
	c.wantFile("kept/file", "text")

	b := c.newBox("-w", ".:/workspace/mnt/data", "--hide", "secret")
	b.exec("mv mnt moved && " + turnLinks).exits(0)
	b.do("stop").exits(0)
	b.do("start").isRefused("/workspace/mnt/data", "link")
	b.do("rollback").exits(0)
	b.do("start").exits(0)
	b.exec("cat mnt/data/secret").fails("denied")
}

func TestBoxCannotUnhideByALink(t *testing.T) {
	skipIfShort(t)
	c, root := newCaller(t), testbed.Busybox(t)
	c.write("secret", "text")
	c.write("decoy", "")
	testbed.Must(t, os.Symlink("secret", c.path("link")))
	b := c.newBox("-w", ".:/workspace", "--hide", "link")
	b.exec("ln -sf decoy link && cat secret").fails("denied")
	b.do("stop").exits(0)
	b.do("start").isRefused("--hide", "decoy")

	c.write(root+"/etc/secret", "text")
	testbed.Must(t, os.Symlink("etc", root+"/linked"))
	b = c.newBox("--rootfs", root, "--hide", "/linked/secret")
	b.exec("rm /linked && cat /etc/secret").prints("")
	b.do("stop").exits(0)
	b.do("read", "/etc/secret").hasStdout("")
	b.do("start").exits(0)
	b.exec("cat /etc/secret").prints("")
}

func TestBoxTimeoutOutlastsStopSignals(t *testing.T) {
	skipIfShort(t)
	b, spared := newCaller(t).newBox(), uniqueSleep()
	b.exec(spared + " &").exits(0)
	// Each stops the process that supervises the other, for as long as that exists.
	const victim = "echo $PPID > new; mv new supervisor; sleep 600"
	const stopper = "until [ -e supervisor ]; do sleep 0.05; done; read pid < supervisor; rm supervisor; while kill -STOP $pid; do :; done"
	for verb, args := range map[string][]string{"exec": shell(victim, "-t", "1"), "sh": {"-t", "1", victim}} {
		b.do("exec", shell(stopper, "--detach")...).exits(0)
		b.do(verb, args...).exits(124)
	}
	wantRunning(t, spared, 1)

	// Where the process that starts commands is no pid 1, it can be stopped too.
	b.exec("read _ _ _ starter _ < /proc/$PPID/stat; kill -STOP $starter").exits(0)
	b.exec("echo alive").prints("alive\n")
}

func TestBoxDiskCountsSharedMemory(t *testing.T) {
	b := newCaller(t).newBox("--isolation", "landlock", "--disk", "4M")
	const fill = "import os, time, _posixshmem\n" +
		"for i in range(200): os.write(_posixshmem.shm_open(f'/{i}', os.O_CREAT | os.O_RDWR), bytes(1 << 20)); time.sleep(0.05)"
	b.do("exec", python(fill)...).exits(137).hasInStderr("--disk")
}

func TestBoxFilesPipeWhileStopped(t *testing.T) {
	c := newCaller(t)
	b := c.newBox()
	b.exec("head -c 300000 /dev/zero > from").exits(0)
	b.do("stop").exits(0)
	c.outside("set -o pipefail; $LOCKRUN box read " + b.name + " from | $LOCKRUN box write " + b.name + " to").exits(0)
	if state := b.inspect().State; state != "stopped" {
		t.Errorf("the box is left %s", state)
	}
	b.do("start").exits(0)
	b.exec("cmp from to").exits(0)
}
