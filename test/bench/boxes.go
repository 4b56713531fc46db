package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

var boxWorkloads = []workload{
	{name: "box-exec", title: "`box exec NAME -- true`", needsRoot: true, needsCgroup2: true, headline: true, prepare: prepareBoxExec},
	{name: "box-idle", title: "private memory of an idle box", report: reportIdleBox},
	{name: "box-running", title: "`box exec` beside 200 running boxes", runs: 50, report: reportCrowdedBoxExec},
	{name: "box-snapshot", title: "`box snapshot` after one change, among 10,000 files of 4 KiB", runs: 5, prepare: prepareSnapshots},
}

// box returns a call of `lockrun box`.
func box(dir string, args ...string) command {
	c := lockrun(dir, append([]string{"box"}, args...)...)
	c.env = append(plainEnvironment(dir), "LOCKRUN_HOME="+os.Getenv("LOCKRUN_HOME"))
	return c
}

// startBox creates a box, which runs until the workload ends.
func (b *bench) startBox(dir, name string, options ...string) error {
	if _, err := b.time(box(dir, append([]string{"create", name}, options...)...)); err != nil {
		return err
	}
	b.later(box(dir, "rm", "-f", name))
	return nil
}

func prepareBoxExec(b *bench, dir string) ([]command, error) {
	crun := ociRuntime{"crun", dir}
	bundle, err := b.makeBundle(dir, "bundle", idle)
	if err == nil {
		err = errors.Join(b.startBox(dir, "timed"), b.startContainer(crun, bundle, 0))
	}
	return []command{box(dir, "exec", "timed", "--", "true"), crun.call("exec", crun.id(0), "/bin/true").as("crun exec", 1)}, err
}

func reportCrowdedBoxExec(b *bench, w workload, dir string) ([]row, error) {
	if err := b.startBox(dir, "timed"); err != nil {
		return nil, err
	}
	return b.compareInCrowd(w, box(dir, "exec", "timed", "--", "true"), func(i int) error { return b.startBox(dir, fmt.Sprint("other", i)) })
}

// reportIdleBox measures a box that has run commands. It is the only one, so no other shares the binary's pages.
func reportIdleBox(b *bench, w workload, dir string) ([]row, error) {
	const target = 5 // MiB
	err := b.startBox(dir, "idle")
	for i := 0; i < 50 && err == nil; i++ {
		_, err = b.time(box(dir, "exec", "idle", "--", "true"))
	}
	if err != nil {
		return nil, err
	}
	time.Sleep(3 * time.Second)
	size := 0.0
	for pid := range processesOf(b.programs["lockrun"]) {
		size += privateMemory(pid)
	}
	if size == 0 {
		return nil, errors.New("found no process of the box")
	}
	return []row{{Work: w.title, Lockrun: fmt.Sprintf("%.1f MiB", size), Target: verdict(fmt.Sprint(target, " MiB"), size <= target)}}, nil
}

// processesOf returns the processes that run a program, and their descendants.
func processesOf(program string) map[int]bool {
	found := map[int]bool{}
	links, _ := filepath.Glob("/proc/[0-9]*/exe")
	for _, link := range links {
		if target, _ := os.Readlink(link); target == program {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(link)))
			for _, member := range append(proctree.Beneath(pid).Pids, pid) {
				found[member] = true
			}
		}
	}
	return found
}

// privateMemory is in MiB.
func privateMemory(pid int) (size float64) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "Private_") {
			kibibytes, _ := strconv.Atoi(strings.Fields(line)[1])
			size += float64(kibibytes) / 1024
		}
	}
	return size
}

// prepareSnapshots makes three boxes. The warm-up takes their first snapshots, for which every file is a change.
func prepareSnapshots(b *bench, dir string) (commands []command, err error) {
	const fill, touchOne = "head -c $(($0 * 4096)) /dev/urandom | split -b 4096 -a 4", "echo more >> xaaaa"
	for i, way := range []struct {
		label, files, change string
		target               float64
	}{{"", "10000", touchOne, 0}, {"after changing them all", "10000", fill, 0}, {"among 10 files", "10", touchOne, 2}} {
		name, count := fmt.Sprint("box", i), 0
		inside := func(script string) error {
			return b.execute(box(dir, "exec", name, "--", "sh", "-c", script, way.files))
		}
		if err := b.startBox(dir, name); err != nil {
			return nil, err
		}
		if err := inside(fill); err != nil {
			return nil, err
		}
		c := box(dir, "snapshot", name, "").as(way.label, way.target)
		c.before = func() error {
			count++
			c.args[len(c.args)-1] = fmt.Sprint("tag", count)
			defer flushDisk(dir)
			return inside(way.change)
		}
		commands = append(commands, c)
	}
	return commands, nil
}
