package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lockrun/lockrun/test/testbed"
)

// listFiles is a script that describes the working directory, HOME and the temporary directory.
const listFiles = `for dir in . "$HOME" "${TMPDIR:-/tmp}"; do (cd "$dir"
	find . -mindepth 1 -exec stat -c '%n %A %u:%g %Y' {} + | sort; find . ! -type d -exec stat -c '%n %h' {} + | sort; find . -type f -exec md5sum {} + | sort) 2>/dev/null; done; true`

func TestBoxSnapshotRollbackAndFork(t *testing.T) {
	forKindsOfBox(t, func(c *caller, _ string, options []string) {
		b := c.newBox(options...)
		b.exec(`echo home > ~/file; echo tmp > "${TMPDIR:-/tmp}/file"; mkdir -p locked/in; chmod 0 locked;` + variedTree).prints("")
		first := b.exec(listFiles).exits(0).Stdout
		b.do("snapshot", "first").prints("")
		b.exec("echo more >> tree/hard; rm -r tree/bin ~/file; mkdir tree/bin; chmod 700 locked").prints("")
		second := b.exec(listFiles).exits(0).Stdout
		b.do("snapshot", "second").prints("")
		b.do("snapshot").prints("first\nsecond\n")

		b.do("rollback", "first").exits(0)
		b.exec(listFiles).prints(first)
		fork := c.nameBox()
		b.do("fork", fork.name).exits(0)
		b.exec("echo changed > tree/hard").prints("")
		fork.exec(listFiles).prints(first)

		b.do("snapshot", "--delete", "first").prints("")
		b.do("rollback", "first").isRefused("no snapshot", "first")
		b.do("stop").exits(0)
		b.do("rollback", "second").exits(0)
		b.do("start").exits(0)
		b.exec(listFiles).prints(second)
		b.do("rollback").exits(0)
		b.exec(`ls -A; test ! -e "${TMPDIR:-/tmp}/file"`).prints("")
		b.do("diff").prints("")
	})
}

func TestBoxSnapshotOfARunningBoxIsOfOneMoment(t *testing.T) {
	skipInGuest(t)
	forKindsOfBox(t, func(c *caller, _ string, options []string) {
		b := c.newBox(options...)
		b.exec("mkdir m; for i in $(seq 200); do echo > m/$i; done").prints("")
		// At any moment, a has as many bytes as z or one more. A snapshot reads a first, and z last.
		b.exec("while :; do echo >> a; echo >> z; done", "--detach").exits(0)
		b.exec("until test -s z; do sleep 0.01; done").prints("")
		for i := range 3 {
			b.do("snapshot", fmt.Sprint(i)).prints("")
		}
		b.exec(`size=$(wc -c < z); while test $(wc -c < z) = $size; do sleep 0.01; done`).prints("")
		for i := range 3 {
			b.do("rollback", fmt.Sprint(i)).exits(0)
			o := b.exec("echo $(($(wc -c < a) - $(wc -c < z)))")
			o.check(o.Stdout == "0\n" || o.Stdout == "1\n", "a to be at most one ahead")
		}
	}, onSystem, withoutMounts)
}

func TestBoxSnapshotSharesWhatIsUnchanged(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	b := c.newBox(isolation())
	b.exec("head -c 8000000 /dev/urandom > large").prints("")
	for _, tag := range []string{"a", "b", "c"} {
		b.feed(tag, "write", "small").prints("")
		b.do("snapshot", tag).prints("")
		b.do("rollback", "a").exits(0)
	}
	c.outside("test $(du -sk " + b.inspect().Dir + "/snapshots | cut -f1) -lt 9000").prints("")
}

func TestBoxChangesAreListedAndApplied(t *testing.T) {
	skipInGuest(t)
	forKindsOfBox(t, func(c *caller, _ string, options []string) {
		c.outside("mkdir dir; for f in kept changed removed dir/old; do echo host > $f; done").prints("")
		b := c.newBox(append(options, "--cow", ".", "-C", c.dir)...)
		b.do("diff").prints("")
		b.exec("rm -r removed dir; mkdir dir; echo box > dir/new; true >> kept").prints("")
		b.feed("box\n", "write", "changed").prints("")
		changes := strings.ReplaceAll("M @/changed\nA @/dir/new\nD @/dir/old\nD @/removed\n", "@", c.dir)
		b.do("diff").prints(changes)
		patch := b.do("diff", "--patch", c.dir)
		patch.check(strings.Contains(patch.Stdout, "+++ b/changed\n@@ -1,1 +1,1 @@\n-host\n+box\n"), "a patch for the changed file")

		// Neither a snapshot nor a fork may lose a deletion, or see a change where there is none.
		b.do("snapshot", "edited").prints("")
		b.do("rollback").exits(0)
		b.exec("cat changed removed").prints("host\nhost\n")
		b.do("rollback", "edited").exits(0)
		b.do("diff").prints(changes)
		fork := c.nameBox()
		b.do("fork", fork.name).exits(0)
		fork.do("diff").prints(changes)
		c.wantFile("changed", "host\n")

		b.do("apply").exits(0)
		c.outside("find . -type f | sort | xargs grep .").prints("./changed:box\n./dir/new:box\n./kept:host\n")
		b.do("diff").prints("")

		b.exec("echo again > changed").prints("")
		c.write("changed", "the user's edit")
		b.do("apply").isRefused("changed")
		b.do("apply", "--json").exits(125).hasInStderr(`"code":"conflict"`)
		c.wantFile("changed", "the user's edit")
		b.do("apply", "--force").exits(0)
		c.wantFile("changed", "again\n")
	})
}

func TestBoxApplyToAFullDiskIsNoConflict(t *testing.T) {
	skipInGuest(t)
	needMounts(t)
	c := newCowCaller(t, isolation(), "")
	c.afterMounting(`mount -t tmpfs -o size=1m none .; cd "$PWD"`)
	c.finish(c.program(append(c.wrapper, "sh", "-c", `trap '$LOCKRUN box rm -f full' EXIT
		$LOCKRUN box create full --cow . -C "$PWD"; $LOCKRUN box exec full -- sh -c 'head -c 2M /dev/zero > big'
		$LOCKRUN box apply full --json`)...)).exits(125).hasInStderr("no space left").hasInStderr(`"code":"failed"`)
}

func TestBoxChangesToAnImageAreCommitted(t *testing.T) {
	skipInGuest(t)
	forKindsOfBox(t, func(c *caller, kind string, options []string) {
		b := c.newBox(options...)
		if kind != onImage {
			b.do("commit", "saved").isRefused("--image")
			return
		}
		b.exec("rm /bin/vi; rm -r /home; mkdir /home /opt; echo tool > /opt/tool; chmod 4750 /opt/tool; ln /opt/tool /opt/hard").prints("")
		b.feed("root:x:0:\n", "write", "/etc/group").prints("")
		b.feed("work", "write", "file").prints("")
		owner := "0:0"
		if b.hasOtherUsers() {
			owner = "1234:50"
			b.exec("chown 1234:50 /opt/tool; chmod 4750 /opt/tool").prints("")
		}
		b.do("snapshot", "built").prints("")
		b.do("rollback").exits(0)
		b.exec("ls /home; test -e /bin/vi").prints("guest\n")
		b.do("rollback", "built").exits(0)
		b.do("diff").prints("D /bin/vi\nM /etc/group\nD /home/guest\nA /opt/hard\nA /opt/tool\nA /workspace/file\n")

		b.do("commit", "saved").exits(0)
		c.t.Cleanup(func() { c.run("image", "rm", "saved").exits(0) })
		check := "ls /home; test ! -e /bin/vi && cat /etc/group /opt/hard /workspace/file; stat -c ' %a %u:%g %h' /opt/tool"
		want := "root:x:0:\ntool\nwork 4750 " + owner + " 2\n"
		b.exec(check).prints(want)
		again := c.newBox("--image", "saved")
		again.exec(check).prints(want)
		again.do("rm").exits(0)
		c.inside("cat /etc/group /workspace/file", "--image", "saved").prints("root:x:0:\nwork")
	})
}

// After every kill, the box's files and each snapshot must be one complete version.
func TestKilledSnapshotAndRollback(t *testing.T) {
	skipIfShort(t)
	const files = 40
	forKindsOfBox(t, func(c *caller, _ string, options []string) {
		b := c.newBox(options...)
		dir := b.inspect().Dir
		writeVersion := func(version string) {
			b.exec(fmt.Sprintf("for i in $(seq %d); do mkdir -p d$((i %% 4)); echo %s > d$((i %% 4))/$i; done", files, version)).prints("")
		}
		wantVersion := func(either, or string) string {
			c.t.Helper()
			b.do("start").exits(0)
			o := b.exec("cat d*/*")
			version, _, _ := strings.Cut(o.Stdout, "\n")
			if o.prints(strings.Repeat(version+"\n", files)).check(version == either || version == or, "version %s or %s", either, or); c.t.Failed() {
				c.t.FailNow()
			}
			return version
		}
		saved := "0"
		writeVersion(saved)
		began := time.Now()
		b.do("snapshot", "tag").prints("")
		killers := map[string]*testbed.Killer{"snapshot": testbed.NewKiller(c.t, time.Since(began)), "rollback": testbed.NewKiller(c.t, 2*time.Since(began))}
		kill := func(verb string) {
			outcome{testbed.Outcome{Stderr: killers[verb].Kill(b.lockrun("box", verb, b.name, "tag"))()}, c.t}.saysNothing()
		}
		for round, kills := 1, testbed.Kills(16); killers["snapshot"].Landed+killers["rollback"].Landed < kills; round++ {
			version := fmt.Sprint(round)
			writeVersion(version)
			if round%2 == 0 {
				kill("rollback")
				wantVersion(version, saved)
				continue
			}
			kill("snapshot")
			wantVersion(version, version)
			b.do("rollback", "tag").exits(0)
			saved = wantVersion(version, saved)
		}
		b.do("snapshot", "tag").prints("")
		left, _ := filepath.Glob(dir + "/.tmp-*")
		if tags, _ := os.ReadDir(dir + "/snapshots"); len(left) > 0 || len(tags) != 1 {
			c.t.Errorf("left behind: %v, %v", left, tags)
		}
	}, onSystem, withoutMounts)
}
