package integration

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

var asProject = []string{"--preset", "project"}

// newRepo returns a caller whose project is a repository with one commit, and who has a data directory of their own.
func newRepo(t *testing.T) *caller {
	t.Helper()
	needPrograms(t, "git")
	c := newCaller(t)
	c.becomeRepo()
	return c
}

func (c *caller) becomeRepo() {
	c.t.Helper()
	c.ownData()
	c.write(c.home+"/.gitconfig", "[user]\nname = A\nemail = a@example.org\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n")
	c.write("src/a", "a\n")
	c.host("git init -q; git add .; git commit -qm first")
}

// ownData gives the caller an empty data directory. The cache stays shared, so that no filter is compiled again.
func (c *caller) ownData() string {
	c.setenv("LOCKRUN_HOME", "")
	c.setenv("XDG_CACHE_HOME", testbed.SharedDir(c.t)+"/cache")
	c.setenv("XDG_DATA_HOME", c.top+"/data")
	return c.top + "/data/lockrun"
}

// host runs a script outside, which must succeed.
func (c *caller) host(script string) outcome {
	c.t.Helper()
	return c.outside("set -e; " + script).exits(0)
}

// inProject runs a script under the project preset, and stops it at its first failure.
func (c *caller) inProject(script string, options ...string) outcome {
	c.t.Helper()
	return c.inside("set -e; "+script, slices.Concat(asProject, options)...)
}

const dailyGit = `
	echo b >b; git add -A; git commit -qm b
	git switch -qc topic; echo c >c; git add c; git commit -qm c
	echo dirty >>c; git stash -q; git stash pop -q; git checkout -q c
	git switch -q -; echo d >d; git add d; git commit -qm d; base=$(git branch --show-current)
	git rebase -q $base topic; git switch -q $base; git merge -q --no-ff -m merged topic
	git branch -m topic done; git branch -q --track follower $base; git branch -qd done; git mv b moved; git commit -qm moved`

func TestProjectGitWorksFromEveryKindOfDirectory(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ setup, dir string }{
		"top":                {"true", "."},
		"subdirectory":       {"true", "src"},
		"worktree":           {"git worktree add -q ../linked", "../linked/src"},
		"worktree inside":    {"git worktree add -q trees/x", "trees/x"},
		"worktree of a bare": {"git clone -q --bare . ../bare.git; git -C ../bare.git worktree add -q ../linked", "../linked"},
		"submodule":          {"git clone -q . ../lib; git submodule -q add ../lib libs/lib; git commit -qm lib", "libs/lib/src"},
	} {
		t.Run(name, func(t *testing.T) {
			if name != "worktree" {
				skipInGuest(t)
			}
			c := newRepo(t)
			c.host(test.setup)
			c.dir = c.path(test.dir)
			c.inProject(dailyGit).prints("").saysNothing()
			c.host("git log -3 --format=%s --first-parent; git status --porcelain; git config branch.follower.remote; git fsck --no-dangling").
				prints("moved\nmerged\nd\n.\n")
		})
	}
}

func TestProjectOutsideGit(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	c.ownData()
	c.write(".env", "secret")
	c.write(c.home+"/.git/HEAD", "a repository of dotfiles is no project")
	c.write(c.home+"/notes", "private")
	c.inProject("echo made >file; ! cat .env ../notes").prints("").saysNothing()
	c.wantFile("file", "made\n")
	c.dir = c.home
	c.inProject("true").isRefused("--preset project", c.home, "too much")
}

func TestProjectRunsTheOwnersHooksAndSubmodules(t *testing.T) {
	skipIfShort(t)
	c := newRepo(t)
	c.writeProgram(".git/hooks/pre-commit", "#!/bin/sh\necho hook >&2\n")
	c.host("git clone -q . ../lib; git submodule -q add ../lib lib; git commit -qm lib")
	c.inProject("git submodule -q update; cd lib; git commit -qm inner --allow-empty; cd ..; git commit -qam outer").prints("").hasInStderr("hook").saysNothing()
	c.host("git log -1 --format=%s; git -C lib log -1 --format=%s; git status --porcelain").prints("outer\ninner\n")
}

func TestProjectKeepsOnlyBranchSettings(t *testing.T) {
	skipIfShort(t)
	c := newRepo(t)
	c.host("git remote add origin ../elsewhere; echo '# mine' >>.git/config; git branch old; git config branch.old.remote origin")
	want := strings.Replace(testbed.ReadFile(t, c.path(".git/config")), "[branch \"old\"]\n\tremote = origin\n", "", 1)
	c.inProject(`git branch -qd old; git config user.name B; git remote set-url origin x; git config branch.main.remote ./planted; git config user.name`).
		prints("B\n").says("only in the sandbox", "user.name", "remote.origin.url", "branch.main.remote")
	c.wantFile(".git/config", want)

	c.write(c.top+"/secret", "[branch \"x\"]\ndescription = secret\n")
	c.inProject(`ln -sf ` + c.top + `/secret $(readlink .git/config)`).prints("")
	c.wantFile(".git/config", want)
}

func TestProjectHiddenFilesDoNotBreakGit(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"2", "4", "sha256"} {
		t.Run(format, func(t *testing.T) {
			skipInGuest(t)
			c := newRepo(t)
			if format == "sha256" {
				c.host("rm -rf .git; git init -q --object-format=sha256")
			}
			for _, name := range []string{".env", "src/.env.test", ".env.owners", ".env.example"} {
				c.write(name, "committed\n")
			}
			c.host("git add .; git commit -qm env; git update-index --skip-worktree .env.owners; echo secret >.env; echo secret >'src/.env.a [b] '")
			if format == "4" {
				c.host("git update-index --index-version 4")
			}
			const flags = "git ls-files -v | tr -d '\n'"
			before := c.host(flags).Stdout
			c.inProject(`! cat .env src/.env.* 2>/dev/null; cat .env.example; echo b >>src/a; git stash -qu; git stash pop -q
				git add -A; git commit -qm change; git reset -q --hard; git status --porcelain`).prints("committed\n").saysNothing()
			c.host(flags).prints(before)
			c.host("git show --name-only --format=; git status --porcelain; cat .env").prints("src/a\n M .env\n?? \"src/.env.a [b] \"\nsecret\n")
		})
	}
}

func TestProjectStashesAroundTheOwnersEditorSettings(t *testing.T) {
	skipIfShort(t)
	c := newRepo(t)
	c.write(".vscode/settings.json", "committed")
	c.host("git add .; git commit -qm editor; echo edited >.vscode/settings.json")
	c.inProject("echo b >src/a; git stash -q; cat src/a; git stash pop -q").prints("a\n").saysNothing()
	c.host("git status -s").prints(" M .vscode/settings.json\n M src/a\n")
}

func TestProjectRunsShareTheMarksOnHiddenFiles(t *testing.T) {
	skipIfShort(t)
	c := newRepo(t)
	c.write(".env", "committed\n")
	c.host("git add .; git commit -qm env")
	first, second := c.startShell(asProject...), c.startShell(asProject...)
	first.end()
	second.do("git add -A || echo failed")
	o, _ := second.end()
	o.check(!strings.Contains(o.Stdout, "failed"), "the mark to outlast the run that set it")
	c.host("git ls-files -v .env").prints("H .env\n")

	killed := c.startShell(asProject...)
	killed.do("git init -q nested; git -C nested config core.fsmonitor x")
	killed.process.Signal(os.Kill)
	killed.process.Wait()
	c.host("git ls-files -v .env").prints("S .env\n")
	c.inProject("true").says("killed", "nested/.git/config")
	c.host("git ls-files -v .env; ls $XDG_DATA_HOME/lockrun/repos").prints("H .env\n")
}

func TestProjectOnlyWarnsOfALeftoverIndexLock(t *testing.T) {
	skipInGuest(t)
	c := newRepo(t)
	c.write(".env", "committed\n")
	c.host("git add .; git commit -qm env")
	o := c.inProject("touch .git/index.lock; exit 3").exits(3)
	o.check(strings.Count(o.Stderr, "index.lock exists") == 1, "one warning")
	b := c.newBox(asProject...)
	b.exec("exit 4").exits(4).says("index.lock exists")
	b.exec("rm " + c.dir + "/.git/index.lock").exits(0).saysNothing()
	c.host("git ls-files -v .env").prints("H .env\n")
}

// startShell starts a single run that the test can give scripts to.
func (c *caller) startShell(options ...string) *liveShell {
	cmd := c.lockrun(slices.Concat(options, []string{"--result", c.top + "/result.json", "--", "sh"})...)
	input, err := cmd.StdinPipe()
	testbed.Must(c.t, err)
	s := &liveShell{caller: c, process: testbed.Start(c.t, cmd), input: input}
	s.do("true")
	return s
}

func TestProjectLeavesNoTraceInTheTree(t *testing.T) {
	skipInGuest(t)
	c := newRepo(t)
	c.write("src/.env", "secret")
	c.host("rm -r .git/hooks")
	const list = "find . | sort"
	before := c.host(list).Stdout
	s := c.startShell(asProject...)
	c.host(list).prints(before)
	o, _ := s.end()
	o.saysNothing()
	c.inProject(list).prints(before)
	c.host(list).prints(before)
}

func TestProjectProtectsWhatEditorsRun(t *testing.T) {
	skipInGuest(t)
	c := newRepo(t)
	files := []string{".vscode/tasks.json", ".envrc", ".mcp.json", ".claude/settings.json", "src/.envrc", "shared/launch.json", "real-idea/x"}
	for _, name := range files {
		c.write(name, "mine")
	}
	c.write("node_modules/p/.vscode/x", "")
	c.write("node_modules/p/.env", "")
	c.host("ln -s ../shared/launch.json .vscode; ln -s real-idea .idea")
	attack := "set +e; rm -r node_modules; rm .idea; mv .vscode v; mv src s; mv shared t; for f in " + strings.Join(files, " ") + "; do echo planted >new; mv new $f; echo planted >$f; done; rm -f new"
	c.inProject(attack + "; mv src/a a").exits(0).saysNothing()
	for _, name := range files {
		c.wantFile(name, "mine")
	}
	c.wantFile(".idea/x", "mine")
	c.wantNoFile("node_modules")

	const plant = "mkdir -p .cursor deep/er; touch .cursor/mcp.json deep/er/.envrc"
	o, r := c.runForResult("exit", shell(plant, asProject...)...)
	o.says(c.path(".cursor"), c.path("deep/er/.envrc")).check(strings.Contains(strings.Join(r.Degraded, ""), ".cursor"), "the report in the result")
	c.inProject("echo own >.envrc", "--expose", ".envrc").prints("").saysNothing()
	c.inProject("echo own >.mcp.json", "-w", ".mcp.json").fails("Read-only")
	// The preset's exceptions are to its own patterns.
	c.write("node_modules/p/a.key", "secret")
	c.inProject("cat .env.example node_modules/p/a.key", "--hide", c.write(".env.example", "secret"), "--hide", "**/*.key").hasStdout("").fails("Permission denied")
	c.host("rm -r .cursor deep")
	if o = c.inProject(plant, "--strict"); o.Code != 125 { // this host may have no cgroup
		o.hasInStderr("disabled " + c.path(".cursor"))
		c.wantNoFile(".cursor")
		c.wantFile("deep/er/.envrc.lockrun-disabled", "")
	}
}

func TestProjectKeepsTheOwnersEdits(t *testing.T) {
	skipInGuest(t)
	eachKindOfSandbox(t, func(c *caller, start func(...string) *liveShell) {
		c.becomeRepo()
		s := start(asProject...)
		c.writeProgram(".git/hooks/pre-push", "#!/bin/sh\n")
		c.write(".envrc", "mine")
		c.host("git config user.name Owner; git remote add up ../x; git worktree add -q trees/x; git clone -q . vendor; git commit -qm owner --allow-empty")
		s.until("test -L .git/config")
		s.do("git commit -qm sandbox --allow-empty; git branch -q --track t main")
		s.end()
		c.wantFile(".envrc", "mine")
		c.host("test -x .git/hooks/pre-push; git config user.name; git remote; git config branch.t.remote; git log -2 --format=%s; git -C trees/x status -s; git -C vendor remote").
			prints("Owner\nup\n.\nsandbox\nowner\norigin\n")
	})
}

func TestProjectCannotPruneWorktreesThatItCannotSee(t *testing.T) {
	skipIfShort(t)
	c := newRepo(t)
	c.host("git worktree add -q ../linked")
	c.inProject("git worktree prune || true").exits(0)
	c.host("git -C ../linked status --porcelain").prints("")
	c.inside("git worktree prune", "-w", ".").exits(0)
	c.outside("git -C ../linked status").exits(128)
}

func TestProjectInABox(t *testing.T) {
	c := newRepo(t)
	c.write(".env", "committed\n")
	c.host("git add .; git commit -qm env")
	c.dir = c.path("src")
	b := c.newBox(asProject...)
	b.exec("pwd; echo b >b; git add -A; git commit -qm b; git config user.name Box; touch ~/warm").prints(c.dir + "\n")
	c.host("git log -1 --format=%s; git ls-files -v ../.env; git config user.name").prints("b\nH ../.env\nA\n")

	// What the owner does between commands is theirs, and a new match is covered from then on.
	c.write(".env.local", "secret")
	c.host("git config core.editor mine")
	b.exec("git config user.name; git config core.editor; git add -A; git status -s; cat .env.local").hasStdout("Box\nmine\n").fails("Permission denied").saysNothing()

	b.exec("git init -q n; git -C n config core.pager x").says("core.pager")
	write := c.lockrun("box", "write", b.name, "n/.git/config.worktree")
	write.Stdin = strings.NewReader("[core]\npager = x\n")
	c.finish(write).exits(0)
	b.do("stop").exits(0).says("core.pager", "config.worktree")
	c.wantFile("n/.git/config.worktree", "[core]\n# disabled by lockrun: pager = x\n")
	b.do("start").exits(0)
	b.exec("ls ~/warm; cat .env.local").hasStdout(c.home + "/warm\n").fails("Permission denied")
	c.inProject("ls ~/warm").exits(0)
}

func TestProjectUnderCopyOnWrite(t *testing.T) {
	skipIfShort(t)
	c := newRepo(t)
	c.host("git worktree add -q ../linked")
	const script = "echo b >b; git add b; git commit -qm b; git init -q n; git -C n config core.fsmonitor x"
	for _, dir := range []string{c.dir, c.home + "/linked"} {
		c.dir = dir
		before := c.host("git rev-parse HEAD").Stdout
		c.inProject(script, "--cow", ".").exits(0)
		c.host("git rev-parse HEAD; git status -s").prints(before)
		c.inProject(script, "--cow", ".", "--apply", "success").exits(0).hasInStderr("commented out core.fsmonitor")
		c.host("git log -1 --format=%s").prints("b\n")
	}
	const again = "rm -rf n; git init -q n; git -C n config core.pager x"
	c.inProject(again, "--cow", ".", "--apply", "keep").exits(0)
	c.run("changes", "apply").exits(0).hasInStderr("commented out core.pager")
	c.host("rm -rf n")
	b := c.newBox("--preset", "project", "--cow", ".")
	b.exec(again).exits(0)
	b.do("apply").exits(0).hasInStderr("commented out core.pager")
	c.inProject("git log -1 --format=%s; touch x", "-r", ".").hasStdout("b\n").fails("Read-only")
}

func TestProjectOnAnImage(t *testing.T) {
	skipInGuest(t)
	c := newRepo(t)
	c.write(".env", "secret")
	c.importImage(`{"WorkingDir": "/app"}`)
	c.inProject("pwd; ! cat .env; echo x >>.git/config; touch .git/hooks/x || touch made ~/warm", "--image", "app").prints(c.dir + "\n")
	c.inProject("ls made ~/warm", "--image", "app").exits(0)
	c.host("git status -s").prints("?? .env\n?? made\n")
}
