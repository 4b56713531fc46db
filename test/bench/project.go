package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

var projectWorkloads = []workload{
	{
		name: "scale-pattern", title: "`--hide '**/.env'` in a tree of 200,000 files", runs: 20,
		prepare: func(b *bench, dir string) ([]command, error) {
			hiding, err := plainRun(dir, "--hide", "**/.env")
			plain, _ := plainRun(dir)
			find := command{program: "find", args: []string{"-name", ".env"}, dir: hiding.dir}
			b.programs["find"], _ = exec.LookPath("find")
			return []command{hiding, plain.as("a plain run", 0), find.as("`find -name .env`", 0)}, errors.Join(err, makeSourceTree(hiding.dir, 200_000, 0))
		},
	},
	{
		name: "scale-project", title: "`--preset project` in a repository of 20,000 files", runs: 50,
		prepare: func(_ *bench, dir string) ([]command, error) {
			project, err := plainRun(dir, "--preset", "project")
			plain, _ := plainRun(dir)
			if err := errors.Join(err, makeSourceTree(project.dir, 20_000, 0)); err != nil {
				return nil, err
			}
			commit := exec.Command("sh", "-ec", "git init -q; echo .env >.gitignore; git add .; git -c user.name=A -c user.email=a@example.org -c gc.auto=0 commit -qm first; git gc -q")
			commit.Dir = project.dir
			if output, err := commit.CombinedOutput(); err != nil {
				return nil, fmt.Errorf("%w: %s", err, output)
			}
			time.Sleep(3 * time.Second) // lockrun lists a directory twice if it has only just changed
			return []command{project, plain.as("a plain run", 3)}, nil
		},
	},
	{name: "scale-copy", title: "a run with `--cow` in copy mode, on 20,000 files of 4 KiB", runs: 10, prepare: prepareCopy},
}

// prepareCopy times a whole run, which also compares the copy with its record and removes it. cp only copies.
func prepareCopy(b *bench, dir string) ([]command, error) {
	own, err := plainRun(dir, "--isolation", "landlock", "--cow", ".")
	if err := errors.Join(err, makeSourceTree(own.dir, 20_000, 4096)); err != nil {
		return nil, err
	}
	flushDisk(dir)
	b.programs["cp"], _ = exec.LookPath("cp")
	dest := filepath.Join(dir, "copy")
	commands := []command{
		own,
		{program: "cp", args: []string{"-a", own.dir, dest}, label: "`cp -a`", target: 1.2},
		{program: "sh", args: []string{"-c", `cp -a "$0" "$1" && rm -r "$1"`, own.dir, dest}, label: "`cp -a` and `rm -r`"},
	}
	for i := range commands {
		commands[i].before = func() error { return os.RemoveAll(dest) }
	}
	return commands, nil
}

// makeSourceTree makes files of one size, ten to a directory as in node_modules, and a .env at the top.
func makeSourceTree(top string, files, size int) error {
	content := bytes.Repeat([]byte{'x'}, size)
	for i := range files {
		dir := filepath.Join(top, fmt.Sprintf("part-%d/package-%d", i/1000, i/10))
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(fmt.Sprintf("%s/module-%d.js", dir, i), content, 0o644)); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(top, ".env"), []byte("KEY=value\n"), 0o600)
}
