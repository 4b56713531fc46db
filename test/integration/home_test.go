package integration

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

const countRuns = "echo run >>~/runs; wc -l <~/runs"

func TestKeptHomeIsOneForEachProject(t *testing.T) {
	skipInGuest(t)
	c := newRepo(t)
	first := c.dir
	c.host("git worktree add -q ../linked; mkdir ../other; echo 'gitdir: ../project/.git' >../other/.git")
	for _, run := range []struct{ dir, isolation, want string }{
		{first, "namespaces", "1\n"}, {first + "/src", "landlock", "2\n"}, {first, "namespaces", "3\n"},
		{c.home + "/linked", "namespaces", "4\n"}, {c.home + "/other", "namespaces", "1\n"},
	} {
		c.dir = run.dir
		c.inside("ls >/dev/null; "+countRuns, "--home", "project", "--isolation", run.isolation).prints(run.want)
	}
	c.wantNoFile(c.home + "/runs")
	c.inside("cat "+c.top+"/data/lockrun/homes/*/files/runs", "-r", c.top).fails("")

	// Another project at the same path starts cold.
	c.dir = c.home
	c.host("mv other gone; mkdir other")
	c.dir = c.home + "/other"
	c.inside(countRuns, "--home", "project").prints("1\n")

	list := func() (projects string) {
		var homes []struct {
			Project  string
			Orphaned bool
			Size     int64 `json:"size_bytes"`
		}
		testbed.Must(t, json.Unmarshal([]byte(c.run("home", "ls", "--json").exits(0).Stdout), &homes))
		for _, home := range homes {
			if home.Size > 0 {
				projects += strings.TrimPrefix(home.Project, c.home) + map[bool]string{true: "!"}[home.Orphaned]
			}
		}
		return projects
	}
	want := func(projects string) {
		t.Helper()
		if got := list(); got != projects {
			t.Errorf("the homes are %q, want %q", got, projects)
		}
	}
	want("/other!/other/project")
	c.run("home", "prune").exits(0)
	want("/other/project")
	s := c.startShell("--home", "project")
	s.do("mkdir -p ~/locked/in; chmod 0 ~/locked ~")
	c.run("home", "rm").isRefused("using it")
	c.run("home", "prune", "--all").exits(0)
	s.end()
	c.inside(countRuns, "--home", "project").prints("2\n")
	c.run("home", "rm").exits(0)
	want("")
	c.run("home", "rm", first).isRefused("no home", first)
}

func TestRefusedSandboxLeavesNoHome(t *testing.T) {
	skipInGuest(t)
	c := newRepo(t)
	for _, home := range []string{"project", c.top + "/new/home"} {
		c.inside("true", "--home", home, "--hide", "missing").isRefused("missing")
		c.inside("true", "--home", home, "--isolation", "landlock", "--protect", "src").isRefused("namespaces")
		c.inside("true", "--home", home, "--seccomp", "missing").isRefused("missing")
		c.run("box", "create", "refused", "--home", home, "--hide", "missing").isRefused("missing")
	}
	c.host("ls -A $XDG_DATA_HOME/lockrun/homes").prints("")
	c.wantNoFile(c.top + "/new")

	// One that was there before stays, even if it is empty.
	for _, home := range []string{"project", c.top + "/new/home"} {
		c.inside("mkdir ~/kept", "--home", home).exits(0)
		c.inside("true", "--home", home, "--hide", "missing").isRefused("missing")
		c.inside("rmdir ~/kept", "--home", home).exits(0)
	}
}

func TestKeptHomeCannotDivertTheNextRun(t *testing.T) {
	c := newCaller(t)
	c.dir = c.mkdir(c.home + "/work/project")
	kept, other := c.top+"/kept", c.mkdir(c.top+"/other")
	c.write(c.home+"/work/project/secret", "secret")
	c.inside(countRuns, "--home", kept, "-w", ".").prints("1\n")
	c.wantFile(kept+"/runs", "run\n")
	for _, planted := range []string{"ln -s " + other + " work", "echo content >work"} {
		c.host("cd " + kept + "; rm -r work; " + planted)
		c.inside("pwd -P; ! cat secret", "--home", kept, "-w", ".", "-w", other, "--hide", "secret").prints(c.dir + "\n")
	}
	c.wantFile(kept+"/work.lockrun-disabled", "content\n")
	c.host("ls -A " + other).prints("")
}
