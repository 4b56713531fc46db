package main

import (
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
			return []command{hiding, plain.as("a plain run", 0), find.as("`find -name .env`", 0)}, errors.Join(err, makeSourceTree(hiding.dir, 200_000))
		},
	},
	{
		name: "scale-project", title: "`--preset project` in a repository of 20,000 files", runs: 50,
		prepare: func(_ *bench, dir string) ([]command, error) {
			project, err := plainRun(dir, "--preset", "project")
			plain, _ := plainRun(dir)
			if err := errors.Join(err, makeSourceTree(project.dir, 20_000)); err != nil {
				return nil, err
			}
			commit := exec.Command("sh", "-ec", "git init -q; echo .env >.gitignore; git add .; git -c user.name=A -c user.email=a@example.org -c gc.auto=0 commit -qm first; git gc -q")
			commit.Dir = project.dir
			if output, err := commit.CombinedOutput(); err != nil {
				return nil, fmt.Errorf("%w: %s", err, output)
			}
			time.Sleep(3 * time.Second) // lockrun lists a directory twice if it has only just changed
			return []command{project, plain.as("a plain run", 0)}, nil
		},
	},
}

// makeSourceTree makes empty files, ten to a directory as in node_modules, and a .env at the top.
func makeSourceTree(top string, files int) error {
	for i := range files {
		dir := filepath.Join(top, fmt.Sprintf("part-%d/package-%d", i/1000, i/10))
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(fmt.Sprintf("%s/module-%d.js", dir, i), nil, 0o644)); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(top, ".env"), []byte("KEY=value\n"), 0o600)
}
