package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockrun/lockrun/internal/sys/kernel"
	"github.com/lockrun/lockrun/test/testbed"
)

// newLayeredCaller returns a caller whose boxes can share layers, and that caller's data directory.
func newLayeredCaller(t *testing.T) (c *caller, data string) {
	t.Helper()
	needMounts(t)
	c = newCaller(t)
	return c, c.ownData()
}

func (c *caller) kibibytesIn(dir string) int {
	c.t.Helper()
	size, _, _ := strings.Cut(c.outside("du -sk "+dir+" 2>/dev/null").Stdout, "\t")
	number, err := strconv.Atoi(size)
	testbed.Must(c.t, err)
	return number
}

func (b testBox) fork(options ...string) testBox {
	b.t.Helper()
	fork := b.nameBox()
	b.do("fork", append(options, fork.name)...).prints(fork.name + "\n")
	return fork
}

func TestBoxForksSeveralAtOnce(t *testing.T) {
	skipInGuest(t)
	forKindsOfBox(t, func(c *caller, _ string, options []string) {
		b, x, y, z := c.newBox(options...), c.nameBox(), c.nameBox(), c.nameBox()
		b.exec("echo saved > file").prints("")
		b.do("snapshot", "tag").prints("")
		b.exec("echo now > file").prints("")
		b.do("fork", x.name, y.name).prints(x.name + "\n" + y.name + "\n")
		x.exec("echo x >> file; cat file").prints("now\nx\n")
		y.exec("cat file").prints("now\n")

		b.do("fork", z.name, y.name).isRefused(y.name, "exists")
		b.do("fork", z.name, z.name).isRefused("twice")
		b.do("fork", z.name, "--from", "").isRefused("--from")
		b.do("fork", z.name, "--from", "other", "--json").exits(125).hasInStderr(`"code":"no-such-snapshot"`)
		z.do("inspect").isRefused("no box")

		c.box("rm", x.name, y.name).exits(0)
		var forks []boxInfo
		testbed.Must(c.t, json.Unmarshal([]byte(b.do("fork", y.name, z.name, "--from", "tag", "--ttl", "1h", "--json").exits(0).Stdout), &forks))
		if len(forks) != 2 || time.Until(forks[1].Expires).Round(10*time.Minute) != time.Hour || !b.inspect().Expires.IsZero() {
			c.t.Errorf("the forks are %+v", forks)
		}
		z.exec("cat file").prints("saved\n")
	})
}

func TestBoxForkThatCannotStartLeavesNone(t *testing.T) {
	skipInGuest(t)
	c, data := newLayeredCaller(t)
	b := c.newBox("-r", c.mkdir("shared"))
	b.exec("echo x > file").prints("")
	testbed.Must(t, os.Remove(c.path("shared")))
	b.do("fork", "one", "two", "three").isRefused("shared")
	c.outside("cd " + data + "; ls -A boxes; ls -A box-layers").prints(b.name + "\n")
}

func TestBoxLayersAreSharedUntilTheLastUserGoes(t *testing.T) {
	c, data := newLayeredCaller(t)
	const size = 8 << 10
	b := c.newBox()
	sum := b.exec("head -c 8M /dev/urandom > large; md5sum large").exits(0).Stdout
	b.do("snapshot", "tag").prints("")
	b.do("rollback", "tag").exits(0)
	testbed.WaitFor(t, "the old files to be deleted", func() bool { return c.kibibytesIn(data) < size+1024 })

	first := b.fork("--from", "tag")
	first.exec("echo edit > small").prints("")
	second := first.fork()
	second.do("snapshot", "own").prints("")
	if used := c.kibibytesIn(data); used > size+2048 {
		t.Errorf("three boxes take %d KiB", used)
	}
	b.do("snapshot", "--delete", "tag").prints("")
	c.box("rm", b.name, first.name).exits(0)
	c.box("gc").exits(0)
	second.do("rollback").exits(0) // only its snapshot has the layers now
	c.box("gc").exits(0)
	second.do("rollback", "own").exits(0)
	second.exec("md5sum large; cat small").prints(sum + "edit\n")

	second.do("rm").exits(0)
	testbed.WaitFor(t, "the layers to be deleted", func() bool { return c.kibibytesIn(data) < 64 })
}

func TestBoxForkKeepsWhatAnOverlayWouldChange(t *testing.T) {
	skipInGuest(t)
	c, _ := newLayeredCaller(t)
	b := c.newBox()
	b.do("exec", python(`import os; os.makedirs("d/e"); os.setxattr("d", "user.overlay.opaque", b"y"); os.setxattr("d/e", "user.overlay.redirect", b"/x")`)...).prints("")
	b.exec(`echo one > d/a; ln d/a b; git init -q repo; cd repo; echo x > x; git add x; git -c user.name=A -c user.email=a@example.org commit -qm x`).prints("")
	fork := b.fork().fork()
	fork.exec("echo two >> b; cat d/a; test d/a -ef b; git clone -q repo clone; cat clone/x").prints("one\ntwo\nx\n")
	b.exec("cat b").prints("one\n")
	fork.exec("tar -cf /dev/null clone; ln repo/x y; ! cp repo/x y 2>/dev/null; flock y flock -n repo/x echo locked twice; cat y; ls -A . repo").
		prints("x\n.:\nb\nclone\nd\nrepo\ny\n\nrepo:\n.git\nx\n")
	fork.do("exec", python(`import os; os.rename("d", "moved"); print(sorted(os.listdir("moved")))`)...).prints("['a', 'e']\n")
	if kernel.IsAtLeast(6, 7) {
		fork.do("exec", python(`import os; print(os.getxattr("moved", "user.overlay.opaque"))`)...).prints("b'y'\n")
	}
}

func TestCowGitClonesALocalRepository(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	c.becomeRepo()
	c.inside("git clone -q . clone && cat clone/src/a; git init -q new; git -C new commit -q --allow-empty -m x; git clone -q --local new linked",
		isolation(), "--cow", ".").exits(0).hasStdout("a\n")
}

func TestBoxForkStillRefusesALargeAllocation(t *testing.T) {
	skipInGuest(t)
	c, _ := newLayeredCaller(t)
	b := c.newBox("--disk", "20M", "-w", c.mkdir("shared")+":/shared")
	b.exec("echo x > file").prints("")
	fork := c.nameBox()
	b.do("fork", fork.name).exits(0)
	fork.exec("fallocate -l 1M small && ! fallocate -l 100M large 2>/dev/null && stat -c %s large").exits(0).hasStdout("0\n")
}

// Overlayfs marks each file that it copies up, which for a host's file means that the host has deleted it since.
func TestBoxForkTellsItsOwnFilesFromTheHosts(t *testing.T) {
	skipInGuest(t)
	c, _ := newLayeredCaller(t)
	c.outside("echo host > edited; echo host > part").prints("")
	b := c.newBox("--cow", ".", "-C", c.dir)
	b.exec("mkdir made; echo a > made/gone; echo a > made/kept; echo a > own; echo box > edited; echo box > part").prints("")
	fork := b.fork()
	fork.exec("echo b >> own; rm made/gone").prints("")
	c.outside("rm edited").prints("")
	o := fork.do("apply").isRefused("edited")
	o.check(!strings.Contains(o.Stderr, "own") && !strings.Contains(o.Stderr, "made"), "no other conflict")

	fork.do("snapshot", "before").prints("")
	fork.do("apply", "--only", "part").exits(0)
	fork.do("snapshot", "after").prints("")
	fork.do("rollback", "after").exits(0)
	fork.exec("cat part; ls made").prints("box\nkept\n")
	fork.do("apply", "--except", "edited").exits(0)
	c.outside("cat own part made/*").prints("a\nb\nbox\na\n")
	c.run("changes", "ls").exits(0)
}

func TestBoxForkDeletesNothingThatTheHostMadeUnderItsOldNames(t *testing.T) {
	skipInGuest(t)
	c, _ := newLayeredCaller(t)
	c.outside("mkdir hosts; echo host > hosts/old").prints("")
	b := c.newBox("--cow", ".", "-C", c.dir)
	b.exec("mkdir gone remade; for f in gone/a remade/a file renamed hosts/new; do echo $f > $f; done").prints("")
	fork := b.fork()
	fork.exec("rm -r gone remade file hosts; mkdir remade; mv renamed new").prints("")
	c.outside("mkdir gone remade; for f in gone/mine remade/mine file; do echo host > $f; done").prints("")
	fork.do("diff").prints(strings.ReplaceAll("D @/hosts/old\nA @/new\n", "@", c.dir))
	fork.do("apply").exits(0)
	c.outside("find . -type f | sort | xargs grep .").prints("./file:host\n./gone/mine:host\n./new:renamed\n./remade/mine:host\n")
}

// Each of these layers is too large to be merged early, and the last is too large for the level that it reaches.
func TestBoxSnapshotsBeyondTheDeepestStack(t *testing.T) {
	skipInGuest(t)
	c, data := newLayeredCaller(t)
	b := c.newBox()
	for i := range 18 {
		b.exec(fmt.Sprintf("head -c 600K /dev/zero > %02d; rm -f %02d; ln -f 00 link", i, 1+i/2)).prints("")
		b.do("snapshot", "tag").prints("")
		if i == 8 {
			b.do("rollback", "tag").exits(0)
		}
	}
	want := b.exec("head -c 8M /dev/zero > large; " + listFiles).exits(0).Stdout
	fork := b.fork()
	fork.exec(listFiles + "; echo edit > small").prints(want)
	before := c.kibibytesIn(data + "/box-layers")
	if fork.do("snapshot", "own").prints(""); c.kibibytesIn(data+"/box-layers") > before+1024 {
		t.Error("a small edit made the fork copy its layers")
	}
}

func TestBoxForksOnAFullDiskLoseNothing(t *testing.T) {
	skipInGuest(t)
	c, _ := newLayeredCaller(t)
	c.afterMounting(`mount -t tmpfs -o size=4m none ` + c.mkdir(c.top+"/data"))
	c.finish(c.program(append(c.wrapper, "bash", "-c", `trap '$LOCKRUN box rm -f b fork' EXIT
		box() { $LOCKRUN box "$@"; }; used() { find $XDG_DATA_HOME -path '*/work' -prune -o -print | wc -l; }
		box create b >/dev/null; box exec b -- sh -c 'echo saved > file'; box snapshot b tag
		box exec b -- sh -c 'echo now > file; head -c 3M /dev/zero > large'; before=$(used)
		box snapshot b tag || echo refused; box fork b fork || echo refused
		test $(used) = $before || echo left behind
		cat /dev/zero > $XDG_DATA_HOME/filler; before=$(used)
		box rollback b tag || echo refused; box fork b fork --from tag || echo refused
		test $(used) = $before || echo left behind
		box exec b -- cat file; rm $XDG_DATA_HOME/filler; box rollback b tag; box exec b -- cat file`)...)).
		exits(0).hasStdout("refused\nrefused\nrefused\nrefused\nnow\nsaved\n").hasInStderr("no space left")
}

// The kernel stacks no third overlay, so it refuses layers that are seen through two.
func TestBoxGetsACopyOfItsLayersWhereOverlaysFail(t *testing.T) {
	skipInGuest(t)
	needRoot(t)
	c, data := newLayeredCaller(t)
	b := c.newBox()
	b.exec(variedTree + "; echo x > gone").prints("")
	fork := b.fork()
	want := fork.exec("rm tree/gone; echo more >> tree/hard; " + listFiles).exits(0).Stdout
	const fileSystem = "stat -f -c %T ."
	fork.exec(fileSystem).prints("overlayfs\n")
	fork.do("stop").exits(0)
	c.afterMounting(`cd ` + data + `; for i in 1 2; do mount -t overlay -o lowerdir=box-layers:` + c.mkdir("empty") + ` none box-layers; done; cd "$OLDPWD"`)
	fork.do("start").exits(0)
	c.wrapper = nil
	fork.exec(listFiles).prints(want)
	fork.exec(fileSystem).prints(c.outside(fileSystem).Stdout)
}

func TestBoxWithAMissingLayerSaysSo(t *testing.T) {
	skipInGuest(t)
	c, data := newLayeredCaller(t)
	b := c.newBox()
	b.exec("echo x > file").prints("")
	b.do("snapshot", "tag").prints("")
	c.outside(`grep -c '"version": 1' ` + b.inspect().Dir + "/box.json").prints("1\n")
	b.do("rollback", "tag").exits(0)
	c.outside(`grep -c '"version": 2' ` + b.inspect().Dir + "/box.json").prints("1\n")
	b.do("stop").exits(0)

	c.outside("cp " + b.inspect().Dir + "/snapshots/tag/layers.json list; echo { > " + b.inspect().Dir + "/snapshots/tag/layers.json").prints("")
	b.do("rollback").exits(0)
	c.box("gc").isRefused("layers.json")
	c.outside("cp list " + b.inspect().Dir + "/snapshots/tag/layers.json").prints("")
	b.do("rollback", "tag").exits(0)
	b.do("read", "file").prints("x\n")

	c.outside("rm -r " + data + "/box-layers/*").prints("")
	b.do("start").isRefused("shared layer", "no such file")
	b.do("fork", "other", "--from", "tag").isRefused("shared layer")
	b.do("rollback").exits(0)
	b.do("start").exits(0)
}
