package integration

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// randomEdits returns a script of edits among so few names that they collide. Any of them may fail.
func randomEdits(random *rand.Rand, count int, edits ...string) string {
	path := func() string {
		var names []string
		for range 1 + random.IntN(3) {
			names = append(names, []string{"a", "b", "'c c'"}[random.IntN(3)])
		}
		return strings.Join(names, "/")
	}
	script := renameFunction + "set +e; exec 2> /dev/null\n"
	for range count {
		script += strings.NewReplacer("FROM", path(), "TO", path(), "TEXT", strconv.Itoa(random.IntN(3))).Replace(edits[random.IntN(len(edits))]) + "\n"
	}
	return script + "true\n"
}

var (
	growingEdits = []string{"mkdir -p TO", "echo TEXT > TO", "echo TEXT > TO", "echo TEXT >> TO"}
	anyEdits     = append([]string{
		"rm -rf TO", "rm -rf TO; mkdir TO", "rm -rf TO; echo TEXT > TO", "mv -T FROM TO", "mv -T FROM TO", "ln -sfT b TO", "true >> TO", "touch TO",
		"truncate -s TEXT TO", "chmod 7TEXT5 TO", "sed -i s/TEXT/x/ TO", "rename FROM TO", "rename FROM TO", "rename FROM TO.new",
	}, growingEdits...)
	// These come late, since the first write to a file in an overlay breaks its hard links.
	lateEdits = []string{"ln -T FROM TO.twin", "ln -T FROM TO.twin", "mkfifo TO"}
)

func TestCowRandomEditsEqualDirectOnes(t *testing.T) {
	seeds := 10
	if testing.Short() {
		seeds = 1
	}
	onOverlayAndCopy(t, "", func(c cowCaller) {
		for seed := range max(seeds, requestedKills(0)) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			c.outside("chmod -R u+rwx .; rm -rf ./*; mkdir -p a/a a/b b\n" + randomEdits(random, 25, growingEdits...) + randomEdits(random, 5, anyEdits...)).exits(0)
			script := randomEdits(random, 25, anyEdits...) + randomEdits(random, 6, lateEdits...) + randomEdits(random, 2, "chmod 5TEXT0 TO")
			want := c.directly(script)
			c.run(c.command(script, "--apply=success")...).exits(0)
			if c.wantTree(want); c.t.Failed() {
				c.t.Fatalf("seed %d:\n%s", seed, script)
			}
		}
	})
}

func requestedKills(otherwise int) int {
	if count, err := strconv.Atoi(os.Getenv("LOCKRUN_TEST_KILLS")); err == nil {
		return count
	}
	return otherwise
}

// killAfter runs lockrun, and kills it once this many entries have been created or removed in these directories.
func (c cowCaller) killAfter(events int, dirs []string, args ...string) {
	c.t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	testbed.Must(c.t, err)
	watch := os.NewFile(uintptr(fd), "inotify")
	defer watch.Close()
	for _, dir := range dirs {
		_, err := unix.InotifyAddWatch(fd, dir, unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVED_TO)
		testbed.Must(c.t, err)
	}
	process := testbed.Start(c.t, c.lockrun(args...))
	go func() {
		for buffer := make([]byte, 4096); events > 0; {
			length, err := watch.Read(buffer)
			if err != nil {
				return
			}
			for rest := buffer[:length]; len(rest) > 0; events-- {
				rest = rest[unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(rest[unix.SizeofInotifyEvent-4:]):]
			}
		}
		_ = process.Cmd.Process.Kill()
	}()
	o := c.wait(process)
	o.check(o.Code == 0 || o.Code == -int(unix.SIGKILL), "success or the kill")
}

func (c cowCaller) directories() (dirs []string) {
	testbed.Must(c.t, filepath.WalkDir(c.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return err
	}))
	return dirs
}

func TestKilledApplyCanBeFinished(t *testing.T) {
	const (
		setup = `chmod -R u+rwx .; rm -rf ./*; mkdir -p gone/sub to-file ro kept
			for i in 1 2 3 4 5 6; do for dir in . gone gone/sub to-file ro kept; do echo $i > $dir/$i; done; done; ln gone/1 gone/twin; chmod 555 ro`
		edits = `rm -r gone to-file 1 2; echo f > to-file; mkdir -p 1 new/ro; ln -s 3 2; chmod 750 kept
			for i in 3 4 5 6; do for dir in . 1 ro kept new new/ro; do seq $i 9000 > $dir/$i; done; done; ln kept/3 twin; chmod 555 new/ro`
		events = 55
	)
	kills := 5
	if testing.Short() {
		kills = 1
	}
	onOverlayAndCopy(t, setup, func(c cowCaller) {
		before, after := c.survey(), c.directly(edits)
		store := c.mkdir(c.top + "/lockrun/data/changes")
		outcomes := map[string]int{}
		for seed := range requestedKills(kills) {
			random := rand.New(rand.NewPCG(uint64(seed), 1))
			c.killAfter(1+random.IntN(events), append(c.directories(), store), c.command(edits, "--apply=success")...)
			for again := true; ; again = false {
				tree := c.survey()
				if c.run("changes", "ls", "--json").exits(0).Stdout == "[]\n" {
					if tree == before && again { // before the changes were stored
						outcomes["untouched"]++
					} else {
						c.wantTree(after)
					}
					break
				}
				outcomes[fmt.Sprint("kept, half applied: ", tree != before && tree != after)]++
				if again {
					c.killAfter(1+random.IntN(events/2), c.directories(), "changes", "apply")
				} else if c.run("changes", "apply").exits(0); c.t.Failed() {
					break
				}
			}
			if c.wantNothingKept(); c.t.Failed() {
				c.t.Fatalf("seed %d", seed)
			}
			c.outside(setup).exits(0)
		}
		c.t.Log(outcomes)
	})
}
