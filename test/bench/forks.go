package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

var forkWorkloads = []workload{
	{name: "fork-verbs", title: "forks, as root and as a user, on the host's system and on an image, with 10,000 and 100,000 files", needsRoot: true, runs: 15, report: reportForks},
	{name: "fork-deep-git", title: "`git status` among 10,000 files, in a fork 50 snapshots deep", runs: 50, prepare: inDeepFork("git status --short")},
	{name: "fork-deep-build", title: "compiling 40 C files there", runs: 10, prepare: inDeepFork("cd src && cc -O1 -c *.c")},
}

// fillScript writes $0 files of 1 KiB, a hundred to a directory.
const fillScript = `names=$(seq 100); for dir in $(seq $(($0 / 100))); do mkdir -p data/$dir; for name in $names; do printf %1024s $dir/$name > data/$dir/$name; done; done`

// forkSite is one of the settings in which forks are measured.
type forkSite struct {
	*bench
	dir   string
	user  *syscall.Credential
	image bool
	files int
}

func (s forkSite) lockrun(args ...string) command {
	c := lockrun(s.dir, args...)
	c.user, c.env = s.user, append(plainEnvironment(s.dir), "LOCKRUN_HOME="+s.dir+"/data")
	return c
}

func (s forkSite) box(args ...string) command { return s.lockrun(append([]string{"box"}, args...)...) }

func (s forkSite) create(name string) command {
	if s.image {
		return s.box("create", name, "--image", "busybox")
	}
	return s.box("create", name)
}

func (s forkSite) script(name, script string) command {
	return s.box("exec", name, "--", "sh", "-c", script, strconv.Itoa(s.files))
}

func (s forkSite) edit(name string) command {
	return s.script(name, "mkdir -p data/1; echo more >> data/1/1")
}

func (s forkSite) run(commands ...command) error {
	for _, c := range commands {
		if err := s.execute(c); err != nil {
			return err
		}
	}
	return nil
}

// after returns a command that is timed once others have run, and the disk has come to rest.
func (s forkSite) after(c command, label string, first ...command) command {
	c.label, c.before = label, func() error {
		defer flushDisk(s.dir)
		return s.run(append(first, s.box("gc"))...)
	}
	return c
}

func (s forkSite) prepare() error {
	if err := os.Mkdir(s.dir, 0o755); err != nil {
		return err
	} else if s.user != nil {
		if err := os.Chown(s.dir, nobody, nobody); err != nil {
			return err
		}
	}
	if s.image {
		busybox, _ := exec.LookPath("busybox")
		pack := exec.Command("sh", "-ec", `mkdir -p root/bin; cp "$0" root/bin; for name in sh seq mkdir true; do ln -s busybox root/bin/$name; done; tar -C root -cf root.tar .`, busybox)
		if pack.Dir = s.dir; pack.Run() != nil {
			return errors.New("cannot pack busybox")
		}
		if err := s.run(s.lockrun("image", "import", "root.tar", "busybox")); err != nil {
			return err
		}
	}
	s.later(s.box("gc"))
	s.later(s.box(slices.Concat([]string{"rm", "-f", "large", "empty", "new", "fork", "doomed", "edited"}, hundredNames())...))
	return s.run(s.create("large"), s.create("empty"), s.script("large", fillScript), s.box("snapshot", "large", "older"),
		s.edit("large"), s.box("snapshot", "large", "last"), s.box("rollback", "large", "last"))
}

func hundredNames() (names []string) {
	for i := range 100 {
		names = append(names, fmt.Sprint("many", i))
	}
	return names
}

// comparison is one of the targets, as measured in one setting.
type comparison struct {
	work, against string
	own, other    float64
	target        float64
}

func (s forkSite) measure(w workload) (found []comparison, err error) {
	remove := func(names ...string) command { return s.box(append([]string{"rm", "-f"}, names...)...) }
	fork := func(name string) command { return s.box("fork", "large", name, "--from", "last") }
	compare := func(w workload, base command, targets []float64, commands ...command) {
		var samples []timings
		if err == nil {
			samples, err = s.interleave(w, append(commands, base))
		}
		for i := 0; err == nil && i < len(commands); i++ {
			found = append(found, comparison{commands[i].label, base.label, samples[i].median(), samples[len(commands)].median(), targets[i]})
		}
	}
	compare(w, s.after(s.create("new"), "`create` of an empty box", remove("new")), []float64{2, 3, 3, 3},
		s.after(fork("fork"), "`fork --from TAG`", remove("fork")),
		s.after(s.box("rollback", "large", "last"), "`rollback` after one edit", s.edit("large")),
		s.after(s.box("rollback", "large", "older"), "`rollback` to an older snapshot", s.edit("large")),
		s.after(s.box("rm", "doomed"), "`rm` of a fork", fork("doomed"), s.edit("doomed")))
	compare(w, s.after(s.box("snapshot", "empty", "new"), "the same in an empty box", s.box("rollback", "empty"), s.edit("empty")), []float64{3, 3},
		s.after(s.box("snapshot", "edited", "new"), "`snapshot` after one edit in a fork", remove("edited"), fork("edited"), s.edit("edited")),
		s.after(s.box("snapshot", "large", "new"), "`snapshot` after a rollback and one edit", s.box("rollback", "large", "last"), s.edit("large")))

	names := hundredNames()
	forks, creates := s.box(slices.Concat([]string{"fork", "large", "--from", "last"}, names)...), s.create(names[0])
	for i, name := range names {
		if forks.then = append(forks.then, s.box("exec", name, "--", "true").args); i > 0 {
			creates.then = append(creates.then, s.create(name).args)
		}
	}
	compare(workload{runs: 3}, s.after(creates, "100 creates", remove(names...)), []float64{1},
		s.after(forks, "100 forks in one call, and a command in each", remove(names...)))
	return found, err
}

// forkSize returns the KiB that a running fork has of its own.
func (s forkSite) forkSize() (int, error) {
	output, err := exec.Command("du", "-sk", s.dir+"/data/data/boxes/fork").Output()
	size, _, _ := strings.Cut(string(output), "\t")
	number, parseErr := strconv.Atoi(size)
	return number, cmp.Or(err, parseErr)
}

// reportForks prints the figures of each setting. A row has their range, and the verdict on the worst.
func reportForks(b *bench, w workload, dir string) (rows []row, err error) {
	var settings [][]comparison
	largest := 0
	for i := range 8 {
		s := forkSite{bench: b, dir: filepath.Join(dir, fmt.Sprint(i)), image: i&2 != 0, files: []int{10_000, 100_000}[i&1]}
		if i&4 != 0 {
			s.user = &syscall.Credential{Uid: nobody, Gid: nobody}
		}
		fmt.Printf("  as root: %v, on an image: %v, %d files\n", s.user == nil, s.image, s.files)
		if err := s.prepare(); err != nil {
			return nil, err
		}
		found, err := s.measure(w)
		size, sizeErr := s.forkSize()
		if err = cmp.Or(err, sizeErr, b.cleanUpTo(0)); err != nil {
			return nil, err
		}
		for _, c := range found {
			fmt.Printf("    %s: %s against %s, %.2f\n", c.work, milliseconds(c.own), milliseconds(c.other), c.own/c.other)
		}
		settings, largest = append(settings, found), max(largest, size)
	}
	for i, c := range settings[0] {
		var own, other, ratio []float64
		for _, found := range settings {
			own, other, ratio = append(own, found[i].own), append(other, found[i].other), append(ratio, found[i].own/found[i].other)
		}
		span := func(values []float64) string {
			return strings.TrimSuffix(milliseconds(slices.Min(values)), " ms") + " to " + milliseconds(slices.Max(values))
		}
		rows = append(rows, row{
			Work: c.work, Lockrun: span(own), Against: c.against + ": " + span(other),
			Ratio: fmt.Sprintf("%.2f to %.2f", slices.Min(ratio), slices.Max(ratio)), Target: verdict(fmt.Sprint(c.target), slices.Max(ratio) <= c.target),
		})
	}
	return append(rows, row{Work: "disk that a fork takes", Lockrun: fmt.Sprint(largest, " KiB"), Target: verdict("1 MiB", largest <= 1024)}), nil
}

// inDeepFork compares a script in boxes that have had the same edits. The first was forked from a snapshot after each.
func inDeepFork(script string) func(*bench, string) ([]command, error) {
	const project = fillScript + `; mkdir src; for i in $(seq 40); do printf '#include <stdio.h>\n#include "all.h"\nint f%d(void) { return puts("x"); }\n' $i > src/$i.c; done
		echo > src/all.h; echo '*.o' > .gitignore; git init -q; git config user.name A; git config user.email a@example.org; git config gc.auto 0; git add .; git commit -qm first; git gc -q`
	return func(b *bench, dir string) ([]command, error) {
		s, deep := forkSite{bench: b, dir: dir, files: 10_000}, "deep0"
		b.later(s.box("gc"))
		b.later(s.box("rm", "-f", "plain", "shallow", "deep0", "deep1"))
		err := s.run(s.create("plain"), s.script("plain", project), s.create(deep), s.script(deep, project))
		for i := 1; err == nil && i <= 50; i++ {
			edit, next := fmt.Sprintf("echo '// %d' >> src/all.h; echo more >> data/%[1]d/1; git commit -qam edit", i), fmt.Sprint("deep", i%2)
			err = s.run(s.script("plain", edit), s.script(deep, edit), s.box("snapshot", deep, "tag"), s.box("fork", deep, next, "--from", "tag"), s.box("rm", deep))
			deep = next
		}
		if err == nil {
			err = s.run(s.box("fork", "plain", "shallow"))
		}
		flushDisk(dir)
		return []command{s.script(deep, script), s.script("plain", script).as("a plain box", 1.15), s.script("shallow", script).as("a fork with one layer", 0)}, err
	}
}
