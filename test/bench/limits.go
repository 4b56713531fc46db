package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var limitWorkloads = []workload{
	{name: "box-idle-cpu", title: "CPU of an idle box with `-m` and no cgroup", needsRoot: true, report: reportIdleCPU},
	{name: "box-write", title: "`box write` past half of `--disk`, among 100,000 files", runs: 50, prepare: prepareCrowdedWrites},
	{name: "box-overshoot", title: "overshoot of `--disk 100M` by a `dd` loop", report: reportOvershoot},
	{name: "direct-builds", title: "`lockrun -- /usr/bin/true`, after another build of lockrun", prepare: prepareTwoBuilds},
}

// makeEmptyFiles is a script that makes $0 files. Each counts for 512 bytes of --disk.
const makeEmptyFiles = "mkdir many && cd many && seq $0 | xargs -r touch"

// reportIdleCPU runs as an ordinary user, who cannot make a cgroup outside a systemd session.
func reportIdleCPU(b *bench, w workload, dir string) (rows []row, err error) {
	const target, window = 1.0, 5 * time.Second // percent of a core
	home := filepath.Join(dir, "home")
	if err := errors.Join(os.Mkdir(home, 0o755), os.Chown(home, nobody, nobody)); err != nil {
		return nil, err
	}
	call := func(args ...string) command {
		c := box(dir, args...)
		c.user, c.env = &syscall.Credential{Uid: nobody, Gid: nobody}, plainEnvironment(dir)
		return c
	}
	if err := b.execute(call("create", "idle", "-m", "256M")); err != nil {
		return nil, err
	}
	b.later(call("rm", "-f", "idle"))
	var keeper struct{ Pid int }
	text, _, err := b.call(call("inspect", "idle"))
	if err := errors.Join(err, json.Unmarshal([]byte(text), &keeper)); err != nil {
		return nil, err
	}
	for _, state := range []struct {
		title string
		enter command
	}{
		{"with its shell", call("sh", "idle", "true")},
		{"with 100 sleeping processes", call("sh", "idle", "for i in $(seq 100); do sleep 600 & done")},
		{"paused", call("pause", "idle")},
	} {
		if err := b.execute(state.enter); err != nil {
			return nil, err
		}
		time.Sleep(2 * time.Second) // the keeper first gives its memory back
		before := cpuTimeOf(keeper.Pid)
		time.Sleep(window)
		percent := 100 * float64(cpuTimeOf(keeper.Pid)-before) / float64(window)
		rows = append(rows, row{
			Work: w.title + ", " + state.title, Lockrun: fmt.Sprintf("%.2f%% of a core", percent), Target: verdict(fmt.Sprint(target, "%"), percent < target),
		})
	}
	return rows, nil
}

// cpuTimeOf reads the clock that clock_getcpuclockid names.
func cpuTimeOf(pid int) time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|2), &used)
	return time.Duration(used.Nano())
}

// startBoxWithFiles starts a box, and makes empty files in it.
func (b *bench) startBoxWithFiles(dir, name, disk, files string) error {
	if err := b.startBox(dir, name, "--disk", disk); err != nil {
		return err
	}
	return b.execute(box(dir, "exec", name, "--", "sh", "-c", makeEmptyFiles, files))
}

func prepareCrowdedWrites(b *bench, dir string) ([]command, error) {
	err := errors.Join(b.startBoxWithFiles(dir, "past", "80M", "100000"), b.startBoxWithFiles(dir, "below", "1G", "100000"))
	flushDisk(dir)
	return []command{box(dir, "write", "past", "file"), box(dir, "write", "below", "file").as("below half", 1.2)}, err
}

func reportOvershoot(b *bench, w workload, dir string) (rows []row, err error) {
	const limit, fill = 100, "for i in $(seq 200); do dd if=/dev/zero of=$i bs=1M count=10; done" // MiB
	for _, files := range []int{0, 100_000} {
		name := fmt.Sprint("box", files)
		if err := b.startBoxWithFiles(dir, name, fmt.Sprint(limit, "M"), strconv.Itoa(files)); err != nil {
			return nil, err
		}
		if b.execute(box(dir, "exec", name, "--", "sh", "-c", fill)) == nil {
			return nil, errors.New("the writer was not stopped")
		}
		text, _, err := b.call(box(dir, "exec", name, "--", "du", "-sm", "--exclude=many"))
		if err != nil {
			return nil, err
		}
		written, _ := strconv.Atoi(strings.Fields(text)[0])
		rows = append(rows, row{Work: fmt.Sprintf("%s, among %d files", w.title, files), Lockrun: fmt.Sprint(written+files*512>>20-limit, " MiB")})
	}
	return rows, nil
}

func prepareTwoBuilds(b *bench, dir string) ([]command, error) {
	own, err := plainRun(dir)
	program, readErr := os.ReadFile(b.programs["lockrun"])
	other := own
	other.program = "another build"
	b.programs[other.program] = filepath.Join(dir, "lockrun")
	if err := errors.Join(err, readErr, os.WriteFile(b.programs[other.program], program, 0o755)); err != nil {
		return nil, err
	}
	afterOther, afterItself := own, own.as("after itself", 1.2)
	afterOther.before = func() error { return b.execute(other) }
	afterItself.before = func() error { return b.execute(own) }
	return []command{afterOther, afterItself}, nil
}
