package integration

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// manyNames creates enough entries to make a walk slow. Each counts as 512 bytes, so they take 10 MiB of the limit.
const manyNames = `python3 -c 'import os
os.mkdir("many"); open("many/first", "w")
for i in range(20480): os.link("many/first", f"many/{i}")'`

func TestBoxDiskHoldsBesideAWritableShare(t *testing.T) {
	t.Parallel()
	for _, mode := range eachIsolation() {
		t.Run(mode, func(t *testing.T) {
			if mode != isolation() {
				skipIfShort(t)
			}
			c := newCaller(t)
			b := c.newBox(mode, "--disk", "2M", "-w", ".")
			b.exec("mkdir -p dir/inner; echo kept > small").exits(0)
			b.exec("head -c 3M /dev/zero > large").hasInStderr("--disk")
			wantRefused := func() {
				t.Helper()
				b.exec("fallocate -l 8M more || echo more >> small").fails("Permission denied").says("--disk")
				b.do("sh", "cp large more").fails("Permission denied").says("--disk")
				b.exec("ls; cat small").prints("dir\nlarge\nsmall\nkept\n")
			}
			wantRefused()
			if !testing.Short() {
				job := strings.TrimSpace(b.exec("cp large more", "--detach").Stdout)
				b.do("wait", job).exits(1)
				b.feed("more", "write", "more").isRefused("--disk")
				b.do("stop").exits(0)
				b.do("start").exits(0)
				wantRefused()
			}
			b.exec("cd " + c.dir + " && mkdir a b && head -c 3M /dev/zero > a/file && ln a/file b && echo done > /dev/null").exits(0).saysNothing()
			b.do("sh", "kept=yes; rm -r large dir").exits(0).saysNothing()
			b.do("sh", "echo $kept > more; cat more").prints("yes\n")
			b.exec("cp more other").exits(0)
		})
	}
}

func TestBoxDiskHoldsForItsShell(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox("--disk", "2M")
	b.do("sh", "head -c 1500K /dev/zero | tee a > b").hasInStderr("--disk")
	b.do("sh", "head -c 100K /dev/zero > c").fails("too large").says("--disk")
	b.do("sh", "rm a b").exits(0)
	b.do("sh", "head -c 100K /dev/zero > c").exits(0)
}

func TestOnHostDiskHoldsForShortCommands(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	options := onHost("--disk", "4M", "-w", ".")
	c.inside("fallocate -l 3M ~/a && fallocate -l 3M ~/a && fallocate -l 8M shared", options...).exits(0).saysNothing()
	c.inside("fallocate -l 3M ~/a && echo first && fallocate -l 3M ~/b", options...).hasStdout("first\n").fails("No space left").says("--disk")
	c.inside("head -c 5M /dev/zero > ~/a", options...).says("--disk")
}

func TestDiskSparesASandboxWhileOthersWrite(t *testing.T) {
	if testing.Short() {
		t.Skip("makes many files")
	}
	c := newCaller(t)
	const work = manyNames + `; echo ready > %[1]s/ready; until [ -e %[1]s/done ]; do echo work > file; sleep 0.01; done; echo spared`
	options := []string{"--disk", "16M", "-w", c.dir}
	for name, args := range map[string][]string{
		"box": append([]string{"box", "exec", c.newBox(options...).name}, shell(fmt.Sprintf(work, c.mkdir("box")))...),
		"run": shell("cd; "+fmt.Sprintf(work, c.mkdir("run")), onHost(options...)...),
	} {
		running := testbed.Start(t, c.lockrun(args...))
		testbed.WaitFor(t, "the files", func() bool { return unix.Access(c.path(name+"/ready"), unix.F_OK) == nil })
		c.outside("for i in 1 2 3; do head -c 32M /dev/zero > other; sleep 0.1; rm other; sleep 0.1; done").exits(0)
		c.write(name+"/done", "")
		c.wait(running).prints("spared\n").saysNothing()
	}
}

func TestDiskStopsAWriterAmongManyFiles(t *testing.T) {
	if testing.Short() {
		t.Skip("makes many files")
	}
	c := newCaller(t)
	const fill = manyNames + "; for i in $(seq 400); do head -c 1M /dev/zero > $i; sleep 0.01; done"
	c.newBox("--disk", "16M").exec(fill).exits(137).says("--disk")
	c.inside("cd; "+fill, onHost("--disk", "16M")...).exits(137).says("--disk")
}

// The box gets a filesystem of its own, where no other test's files can look like its growth.
func TestBoxWriteWalksOnlyWhenRoomIsShort(t *testing.T) {
	needRoot(t)
	skipIfShort(t)
	c := newCaller(t)
	c.setenv("LOCKRUN_HOME", c.mkdir("own"))
	c.write("count.py", `import ctypes, os, select, subprocess, sys
libc = ctypes.CDLL(None)
events = libc.inotify_init1(os.O_NONBLOCK)
assert libc.inotify_add_watch(events, sys.argv[1].encode(), 0x20 | 0x10) > 0  # IN_OPEN, IN_CLOSE_NOWRITE
subprocess.run(sys.argv[2], shell=True, check=True)
print(len(os.read(events, 4096)) // 32 if select.select([events], [], [], 0)[0] else 0)`)
	c.afterMounting("mount -t tmpfs -o size=64M own own")
	o := c.finish(c.program(append(c.wrapper, "sh", "-c", `
		box() { $LOCKRUN box "$@"; }
		walks() { python3 count.py own/data/boxes/b/files/workspace/many "$1"; }
		box create b --disk 16M >/dev/null; box exec b -- `+manyNames+`; box stats b >/dev/null
		head -c 4M /dev/zero | box write b old; box exec b -- false
		walks 'for i in 1 2 3 4 5 6 7 8; do echo text | $LOCKRUN box write b small; done'
		box exec b -- rm old; head -c 5M /dev/zero | box write b new && echo fits
		box exec b -- rm new; head -c 5M /dev/zero > new; tar -c new | box import b && echo fits
		box write b more < new || echo refused
		box rm -f b`)...))
	// One walk a second checks the estimate.
	o.check(o.Stdout == "0\nfits\nfits\nrefused\n" || o.Stdout == "1\nfits\nfits\nrefused\n", "at most one walk, and an exact limit")
}

// Replacing a file makes the estimate too high, so the room is measured in the middle of the last two writes.
func TestBoxWriteHasTheExactRoom(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox("--disk", "22M")
	b.exec(manyNames).exits(0)
	b.stats() // only a walk finds the names, which take little of the disk
	megabytes := func(count int) string { return strings.Repeat("x", count<<20) }
	for range 2 {
		b.feed(megabytes(4), "write", "old").exits(0)
	}
	b.feed(megabytes(9), "write", "new").isRefused("--disk")
	b.feed(megabytes(4), "write", "old").exits(0)
	b.feed(megabytes(7), "write", "new").exits(0)
}

func TestBoxDiskRefusesALargeAllocationBesideAWritableShare(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	b := c.newBox("--disk", "8M", "-w", ".")
	b.exec("fallocate -l 16M large").fails("No space left").says("--disk")
	b.do("sh", "fallocate -l 5M a && echo first && fallocate -l 5M ${TMPDIR:-/tmp}/b").hasStdout("first\n").fails("No space left").says("--disk")
	b.exec("fallocate -l 16M " + c.path("shared") + " && echo text > small").exits(0).saysNothing()
	if !lacksNamespaces() {
		b.exec(`fallocate -l 5M /dev/shm/a && python3 -c 'import os; os.posix_fallocate(os.memfd_create("a"), 0, 16 << 20)'`).exits(0).saysNothing()
	}
}

func TestBoxDiskExplainsAWriteAfterADeletion(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox("--disk", "2M")
	const fill, deleteThenWrite = "head -c 1500K /dev/zero | tee a > b", "rm a b; head -c 1K /dev/zero > c"
	b.exec(fill).hasInStderr("--disk")
	b.exec(deleteThenWrite).fails("too large").says("the next one can write")
	b.exec(fill).hasInStderr("--disk")
	b.do("sh", deleteThenWrite).fails("too large").says("the next one can write")
	b.exec("echo text > c; false").exits(1).saysNothing()
}
