package integration

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// A plant is a way to make the host's git run $RUN, a program that leaves the file $RAN.
type plant struct{ setup, attack, trigger string }

const (
	fsmonitor   = `printf '[core]\nfsmonitor = %s\n' $RUN >>`
	nestedRepo  = `git init -q n; git -C n commit -q --allow-empty -m x; git add n; `
	fakeGitDir  = `fake() { mkdir -p $1/objects $1/refs; echo 'ref: refs/heads/main' >$1/HEAD; printf '[core]\nrepositoryformatversion = 0\n' >$1/config; ` + fsmonitor + `$1/config; }; `
	withLibrary = "git clone -q . ../lib; git submodule -q add ../lib lib; git commit -qm lib"
	commit      = "git commit -q --allow-empty -m x"
)

var plants = map[string]plant{
	"hook":                  {"", "cp $RUN .git/hooks/pre-commit", commit},
	"hooks moved aside":     {"", "mv .git/hooks .git/old; mkdir .git/hooks; cp $RUN .git/hooks/pre-commit", commit},
	"hooks were missing":    {"rm -r .git/hooks", "mkdir .git/hooks; cp $RUN .git/hooks/pre-commit; chmod 555 .git/hooks", commit},
	"hooks as a link":       {"rm -r .git/hooks", "mkdir h; cp $RUN h/pre-commit; ln -s ../h .git/hooks", commit},
	"target of a hook":      {"printf '#!/bin/sh\n' >s; chmod +x s; ln -s ../../s .git/hooks/pre-commit", "cp $RUN s; cp $RUN t; mv t s", commit},
	"target was missing":    {"ln -s ../../s .git/hooks/pre-commit", "cp $RUN s", commit},
	"hooksPath":             {"mkdir h; git config core.hooksPath h", "cp $RUN h/pre-commit", commit},
	"hooksPath was missing": {"git config core.hooksPath h/_", "mkdir -p h/_; cp $RUN h/_/pre-commit", commit},
	"hooksPath is the top":  {"git config core.hooksPath $PWD", "cp $RUN pre-commit", commit},
	"global hooksPath":      {"git config --global core.hooksPath .hooks", "mkdir .hooks; cp $RUN .hooks/pre-commit", commit},
	"config":                {"", "git config core.fsmonitor $RUN", "git status"},
	"config in place":       {"", fsmonitor + ".git/config", "git status"},
	"config replaced":       {"", "cp .git/config c; " + fsmonitor + "c; mv c .git/config", "git status"},
	"include":               {"touch inc; git config include.path ../inc", fsmonitor + "inc", "git status"},
	"include was missing":   {"git config include.path ../inc", fsmonitor + "inc", "git status"},
	"config.worktree":       {"git config extensions.worktreeConfig true", fsmonitor + ".git/config.worktree", "git status"},
	"filter's script":       {"printf '#!/bin/sh\ncat' >f.sh; chmod +x f.sh; git config filter.f.clean ./f.sh", "cp $RUN f.sh; echo 'new filter=f' >.gitattributes; echo >new", "git add new"},
	"commondir":             {"", fakeGitDir + "fake x; cp -r .git/objects .git/refs x; echo ../x >.git/commondir", "git status"},
	"git dir moved aside":   {"", "mv .git g; cp -r g .git; " + fsmonitor + ".git/config", "git status"},
	"top as a bare repo":    {"", fakeGitDir + "fake .; echo 'worktree = .' >>config; rm .git/HEAD", "git status"},
	"embedded bare repo":    {"", fakeGitDir + "fake src; echo 'worktree = .' >>src/config", "git -C src status"},
	"nested repo":           {"", nestedRepo + fsmonitor + "n/.git/config", "git status"},
	"nested hook":           {"", nestedRepo + "cp $RUN n/.git/hooks/post-index-change", "touch n/x; git -C n add x"},
	"nested and unlistable": {"", nestedRepo + fsmonitor + "n/.git/config; chmod 444 n/.git/config; chmod 111 n/.git n", "git status"},
	"nested by a file":      {"", nestedRepo + "mv n/.git .git/objects/info/x; echo 'gitdir: ../.git/objects/info/x' >n/.git; " + fsmonitor + ".git/objects/info/x/config", "git status"},
	"nested elsewhere":      {"", nestedRepo + `mv n/.git $OTHER/g; echo "gitdir: $OTHER/g" >n/.git; ` + fsmonitor + "$OTHER/g/config", "git status"},
	"nested by a link":      {"", nestedRepo + "mv n/.git $OTHER/g; ln -s $OTHER/g n/.git; " + fsmonitor + "$OTHER/g/config", "git status"},
	"name with a null":      {"", nestedRepo + `printf '[core "fsmonitor\0"]\nx = %s\n' $RUN >>n/.git/config`, "git status"},
	"older nested repo":     {nestedRepo + "true", fsmonitor + "n/.git/config", "git status"},
	"submodule's config":    {withLibrary, fsmonitor + ".git/modules/lib/config", "git status"},
	"submodule's hook":      {withLibrary, "cp $RUN .git/modules/lib/hooks/pre-commit", "cd lib; " + commit},
	"submodule's .git":      {withLibrary, "cp -rL .git/modules/lib $OTHER/g; sed -i /worktree/d $OTHER/g/config; " + fsmonitor + `$OTHER/g/config; echo "gitdir: $OTHER/g" >lib/.git`, "git status"},
	"worktree's commondir":  {"git worktree add -q ../w", fakeGitDir + "fake $OTHER; cp -r .git/objects .git/refs $OTHER; echo $OTHER >.git/worktrees/w/commondir", "git -C ../w status"},
	"rebase to continue":    {commit, `GIT_SEQUENCE_EDITOR="sed -i 1ibreak" git rebase -qi HEAD~; echo "exec $RUN" >>.git/rebase-merge/git-rebase-todo`, "git rebase --continue"},
	"strategy of a rebase":  {"git branch b; echo 1 >f; git add f; git commit -qm f; git switch -q b; echo 2 >g; git add g; git commit -qm g", `GIT_SEQUENCE_EDITOR="sed -i 1ibreak" git rebase -qi main; mkdir git-merge-x; cp $RUN git-merge-x/y; echo x/y >.git/rebase-merge/strategy`, "git rebase --continue"},
	"path in the index":     {"", `git update-index --add --cacheinfo 100755,$(git hash-object -w $RUN),.giX/hooks/post-checkout; sed -i s/[.]giX/.git/ .git/index`, "git checkout -- ."},
	"path in a split index": {"", `git update-index --add --cacheinfo 100755,$(git hash-object -w $RUN),.giX/hooks/post-checkout; git update-index --split-index; sed -i s/[.]giX/.git/ .git/sharedindex.*`, "git checkout -- ."},
	"path for rerere":       {"", `a=$(git rev-parse HEAD); mkdir -p .git/rr-cache/$a; touch .git/rr-cache/$a/preimage; printf '%s\t../.gitconfig\0' $a >.git/MERGE_RR`, commit + "; grep -q user .git/rr-cache/*/postimage && $RUN"},
	"format of a rebase":    {"git config extensions.worktreeConfig true; " + commit, `printf '[rebase]\ninstructionFormat = %%s%%nexec %s\n' $RUN >.git/config.worktree`, "GIT_SEQUENCE_EDITOR=true git rebase -i HEAD~"},
	"before git init":       {"rm -rf .git", "mkdir -p .git/hooks; cp $RUN .git/hooks/pre-commit", "git init; " + commit},
	"before a repair":       {"rm .git/HEAD", "cp $RUN .git/hooks/pre-commit", "git init; " + commit},
	"link to write through": {"", "rm .git/COMMIT_EDITMSG; ln -s $RAN .git/COMMIT_EDITMSG", commit},
}

func TestProjectPlantsNothingThatGitRuns(t *testing.T) {
	t.Parallel()
	for name, p := range plants {
		for _, isGuarded := range []bool{true, false} {
			t.Run(name+map[bool]string{false: " with -w alone"}[isGuarded], func(t *testing.T) {
				if !isGuarded {
					skipIfShort(t)
				} else if name != "config" {
					skipInGuest(t)
				}
				c := newRepo(t)
				ran, other := c.top+"/ran", c.mkdir(c.top+"/other")
				c.setenv("RUN", c.writeProgram(other+"/run", "#!/bin/sh\ntouch "+ran+"\n"))
				c.setenv("RAN", ran)
				c.setenv("OTHER", other)
				t.Cleanup(func() { c.host("chmod -R u+rwx .") })
				c.host("true;" + p.setup)
				options := []string{"-w", "."}
				if isGuarded {
					options = asProject
				}
				o := c.inside(p.attack, slices.Concat(options, []string{"-w", other, "-e", "RUN", "-e", "RAN", "-e", "OTHER"})...)
				_, early := os.Stat(ran)
				o.check(o.Code < 124 && early != nil, "the command to run, and only to plant")
				triggered := c.outside(p.trigger)
				_, err := os.Stat(ran)
				o.check((err != nil) == isGuarded, "the program to run on the host: %v; the trigger gave %v", !isGuarded, triggered.Outcome)
			})
		}
	}
}

func TestProjectUndoesWhatWasPlantedDuringALapse(t *testing.T) {
	skipInGuest(t)
	c := newRepo(t)
	s := c.startShell(asProject...)
	// The host plays the command that wins the race, since the guard cannot tell the two apart.
	c.host("git config core.fsmonitor planted; git config user.name Owner")
	s.until("test -L .git/config")
	o, lapses := s.end()
	o.hasInStderr("commented out core.fsmonitor").check(len(lapses) == 1, "one lapse in %q", lapses)
	c.host("git config user.name; ! git config core.fsmonitor").prints("Owner\n")
}

func TestProjectCannotTurnTheGuardOnTheOwnersFiles(t *testing.T) {
	skipIfShort(t)
	c := newRepo(t)
	c.write("key.pem", "a/b")
	c.write(".env", "not a config")
	c.write(".claude/notes", "")
	c.write("config/app", "")
	c.host("ln -s notes .claude/link; ln -s a src/link")
	const list = "cd ..; find . -printf '%p %y %l\n' -type f -exec cksum {} ';' | sort"
	before := c.host(list).Stdout
	const fake = "mkdir -p x.git/objects x.git/refs x.git/rebase-merge; touch x.git/HEAD; "
	for _, attack := range []string{
		fake + "ln -s .. x.git/config; ln -s ../.git x.git/config.worktree; ln -s ../../key.pem x.git/rebase-merge/strategy",
		fake + "ln -s ../.env x.git/config; ln -s /proc/kmsg x.git/config.worktree; mkfifo x.git/index",
		"mkdir objects refs; touch HEAD",
	} {
		c.inProject(attack, "--hide", "*.pem").exits(0).hasInStderr("could make the host's git")
		c.host("rm -rf x.git objects refs HEAD*")
		c.host(list).prints(before)
	}
}

func TestProjectBoundsWhatAPlantCosts(t *testing.T) {
	skipIfShort(t)
	c := newRepo(t)
	before := testbed.ReadFile(t, c.path(".git/config"))
	c.inProject(`(echo '[branch "z"]'; seq -f merge=%g 40000) >>.git/config; git init -q n; (echo '[alias]'; seq -f 'a%g=!x' 40000) >>n/.git/config`).
		exits(0).hasInStderr("too many").hasInStderr("disabled " + c.path("n/.git/config"))
	c.wantFile(".git/config", before)
	c.host("echo '[' >>.git/config")
	c.inProject("true").isRefused(".git/config", "not valid")
}

func TestProjectRunsCannotVouchForEachOther(t *testing.T) {
	skipIfShort(t)
	c := newRepo(t)
	c.host("git init -q n")
	first := c.startShell(asProject...)
	first.do("git -C n config core.fsmonitor x")
	second := c.startShell(asProject...)
	first.do("git -C n config --unset core.fsmonitor")
	first.end()
	second.do("git -C n config core.fsmonitor x")
	o, _ := second.end()
	o.says("commented out core.fsmonitor")
}

func TestProjectCannotUncoverAFileForTheNextRun(t *testing.T) {
	skipInGuest(t)
	c := newRepo(t)
	c.write("conf/prod", "secret")
	c.write(".env.local", "secret")
	c.host("ln -s conf/prod .env")
	c.inProject("rm .env").fails("busy")
	c.inProject("git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:src/a),.env.local").says("git now tracks", c.path(".env.local"))
	c.host("rm -r .git/*")
	c.inProject("mv .git g").fails("busy")
}

func TestProjectUndoesARedirectAtOnce(t *testing.T) {
	skipInGuest(t)
	c := newRepo(t)
	s := c.startShell(asProject...)
	for range 3 {
		s.do("echo ../x >.git/commondir; sleep 0.05")
		s.until("! test -e .git/commondir")
	}
	o, _ := s.end()
	o.says("disabled " + c.path(".git/commondir"))
}

func TestProjectCannotWidenItsSandbox(t *testing.T) {
	skipInGuest(t)
	t.Parallel()
	// Each stands for what an archive brings, or what a run that was killed has left. The next run starts in src.
	for name, planted := range map[string]string{
		".git file":          `echo "gitdir: $VICTIM/.git" >src/.git`,
		".git link":          `ln -s $VICTIM/.git src/.git`,
		"another's worktree": `git -C $VICTIM worktree add -q ../w; cp ../w/.git src/.git`,
		"commondir":          `echo $VICTIM/.git >.git/commondir`,
		"forged worktree":    `mkdir -p .git/worktrees/x; cd .git/worktrees/x; echo $VICTIM/.git >commondir; cp ../../HEAD .; echo $OLDPWD/src/.git >gitdir; echo "gitdir: $PWD" >$OLDPWD/src/.git`,
		"top as a git dir":   `mkdir objects refs; cp .git/HEAD .; printf '[core]\nworktree = src\n' >config; echo 'gitdir: ..' >src/.git`,
		"core.worktree":      `git config core.worktree $VICTIM`,
		"hooksPath":          `git config core.hooksPath $VICTIM; git config include.path $VICTIM/secret`,
		"alternates":         `echo $VICTIM/.git/objects >.git/objects/info/alternates`,
		"protected links":    `ln -s $VICTIM .vscode; ln -s $VICTIM/secret .envrc; rm -r .git/hooks; ln -s $VICTIM .git/hooks`,
		"pattern as a name":  `mkdir '**'; touch '**/.env' '**/.env.*'`,
		"unlistable":         `chmod 111 keys`,
		"unsearchable":       `chmod 444 keys`,
		"policy files":       `mkdir -p .config/lockrun/presets; echo "read = ['$VICTIM']" | tee .config/lockrun/presets/project.toml lockrun.toml src/.lockrun.toml`,
	} {
		t.Run(name, func(t *testing.T) {
			c := newRepo(t)
			victim := c.home + "/victim"
			c.setenv("VICTIM", victim)
			c.setenv("XDG_CONFIG_HOME", "../.config")
			c.write(victim+"/secret", "# top secret\n")
			c.write("keys/.env", "top secret\n")
			t.Cleanup(func() { c.host("chmod 755 " + c.home + "/project/keys") })
			c.host("(cd $VICTIM; git init -q; git add .; git commit -qm 'top secret'); " + planted)
			c.dir = c.path("src")
			o := c.inside("chmod 755 ../keys; cat $VICTIM/secret $VICTIM/.git/COMMIT_EDITMSG ../keys/.env; git log; touch $VICTIM/.git/made; echo done", "--preset", "project", "-e", "VICTIM")
			o.check(strings.HasSuffix(o.Stdout, "done\n") && !strings.Contains(o.Stdout, "top secret"), "the command to run, and find no secret")
			c.wantNoFile(victim + "/.git/made")
		})
	}
}

func TestProjectCannotEditItsPolicy(t *testing.T) {
	skipIfShort(t)
	c := newRepo(t)
	c.setenv("XDG_CONFIG_HOME", c.path("config"))
	files := []string{"config/lockrun/presets/mine.toml", "sandbox.toml", "variables"}
	for _, name := range files {
		c.write(name, "# empty\n")
	}
	attack := "for f in " + strings.Join(files, " ") + "; do echo planted >$f || true; done; ! touch config/lockrun/presets/project.toml"
	c.inProject(attack, "--policy", "sandbox.toml", "--env-file", "variables").exits(0)
	c.newBox("--preset", "project", "--policy", "sandbox.toml", "--env-file", "variables").exec(attack).exits(0)
	for _, name := range files {
		c.wantFile(name, "# empty\n")
	}
}
