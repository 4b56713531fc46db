package integration

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

const cowProject = `mkdir -p d/sub empty; echo a > a; echo b > b; echo x > d/x; echo y > d/sub/y; ln -s a link`

// surveyTree is a script that describes the working directory, so that two trees can be compared.
const surveyTree = `{ find . -mindepth 1 -printf '%p %y %m %l' \( -type d -printf '\n' -o -printf ' %n\n' \); find . -type f -exec cksum {} +; } | LC_ALL=C sort`

// cowCaller has a data directory of its own, and options that pick one way to provide --cow.
type cowCaller struct {
	*caller
	options []string
}

func newCowCaller(t *testing.T, isolation, setup string) cowCaller {
	c := cowCaller{newCaller(t), []string{isolation, "--cow", "."}}
	c.setenv("LOCKRUN_HOME", c.top+"/lockrun")
	t.Cleanup(func() { c.outside(`chmod -R u+rwx ` + c.top) })
	c.outside("set -e; " + setup).exits(0)
	return c
}

// onOverlayAndCopy runs a test in this host's mode, and again without namespaces.
func onOverlayAndCopy(t *testing.T, setup string, test func(cowCaller)) {
	t.Parallel()
	if !lacksNamespaces() {
		t.Run("overlay", func(t *testing.T) { test(newCowCaller(t, "--isolation=namespaces", setup)) })
	}
	if landlockABI() > 0 {
		t.Run("copy", func(t *testing.T) { test(newCowCaller(t, "--isolation=landlock", setup)) })
	}
}

func (c cowCaller) command(script string, options ...string) []string {
	return shell("set -e; "+script, slices.Concat(c.options, options)...)
}

func (c cowCaller) survey() string {
	c.t.Helper()
	return c.outside(surveyTree).exits(0).Stdout
}

// directly returns the output of surveyTree for a copy of the project in which a script ran with no sandbox.
func (c cowCaller) directly(script string) string {
	c.t.Helper()
	twin := c.program("sh", "-ec", `twin=$(mktemp -d "$0/twin.XXXXXX"); cp -a . "$twin"; cd "$twin"; `+script+"\n"+surveyTree, c.top)
	return c.finish(twin).exits(0).Stdout
}

func (c cowCaller) wantTree(want string) {
	c.t.Helper()
	if got := c.survey(); got != want {
		c.t.Errorf("the host has\n%.3000s\nwant\n%.3000s", got, want)
	}
}

func (c cowCaller) wantNothingKept() {
	c.t.Helper()
	c.run("changes", "ls", "--json").prints("[]\n")
	c.outside(`find "$LOCKRUN_HOME" -path '*/changes/*' 2>/dev/null; true`).prints("")
}

// change runs a script, and checks the changes in the result.
func (c cowCaller) change(script, want string, options ...string) outcome {
	c.t.Helper()
	path := c.top + "/result.json"
	o := c.run(c.command(script, append(options, "--result", path)...)...)
	var result struct {
		Changes []struct{ Kind, Path, Dir string }
	}
	testbed.Must(c.t, json.Unmarshal([]byte(testbed.ReadFile(c.t, path)), &result))
	var got []string
	for _, change := range result.Changes {
		got = append(got, change.Kind+" "+change.Path)
		o.check(change.Dir == c.dir, "the directory %s, not %s", c.dir, change.Dir)
	}
	return o.check(strings.Join(got, ", ") == want, "the changes %q, not %q", want, got)
}

func TestCowListsAndTouchesNothing(t *testing.T) {
	onOverlayAndCopy(t, cowProject, func(c cowCaller) {
		before := c.survey()
		c.change(`echo A > a; rm b; mkdir src; echo > src/a.py; cat a`, "modified a, deleted b, added src/a.py").
			prints("A\n").hasInStderr("M a\n").hasInStderr("D b\n").hasInStderr("A src/a.py\n")
		c.change(`: >> a; touch b d; cat d/x > /dev/null`, "").exits(0)
		c.wantTree(before)
		c.wantNothingKept()
	})
}

func TestCowDirectoryMadeAgainOrRenamed(t *testing.T) {
	onOverlayAndCopy(t, cowProject, func(c cowCaller) {
		for _, step := range [][2]string{
			{`rm -r d; mkdir d; echo x > d/x; echo z > d/z`, "deleted d/sub/y, added d/z"},
			{`mv d e; mkdir new`, "deleted d/x, deleted d/z, added e/x, added e/z, added new"},
		} {
			want := c.directly(step[0])
			c.change(step[0], step[1], "--apply=success").exits(0)
			c.wantTree(want)
		}
		c.wantNothingKept()
	})
}

func TestCowAppliesByStatus(t *testing.T) {
	onOverlayAndCopy(t, cowProject, func(c cowCaller) {
		c.change(`echo 1 > a; exit 3`, "modified a", "--apply=success").exits(3)
		c.wantFile("a", "a\n")
		c.change(`echo 2 > a; echo > n; exit 3`, "modified a, added n", "--apply=always").exits(3)
		c.wantFile("a", "2\n")
		if owner, made := c.stat("."), c.stat("n"); made.Uid != owner.Uid || made.Gid != owner.Gid {
			c.t.Errorf("the new file belongs to %d:%d", made.Uid, made.Gid)
		}
	})
}

func TestCowAwkwardFiles(t *testing.T) {
	onOverlayAndCopy(t, cowProject+`; mkdir ../outside ro; ln -s "$HOME/outside" out; echo f > ro/f; chmod 555 ro`, func(c cowCaller) {
		o := c.run(c.command(`rm -r out d; mkdir out shut; echo f > out/f; ln -s `+c.home+`/outside d; echo F > ro/f
			echo s > shut/f; chmod 0 shut/f shut; touch "$(printf 'e\033[2J\n\377')"; truncate -s 20M hollow`, "--apply=success")...)
		o.exits(0).hasInStderr(`A "e\x1b[2J\n\xff"`+"\n").check(!strings.Contains(o.Stderr, "\x1b"), "no escape")
		c.outside(`ls -A ../outside; cat out/f ro/f; stat -c %a ro shut; chmod 700 shut; stat -c %a shut/f; stat -c '%s %b' hollow; test -f $'e\e[2J\n\xff'`).
			prints("f\nF\n555\n0\n0\n20971520 0\n")
	})
}

func TestCowAsAnotherUserInside(t *testing.T) {
	if lacksNamespaces() {
		t.Skip("needs a user namespace")
	}
	c := newCowCaller(t, "--isolation=namespaces", cowProject)
	c.change(`echo A > a; echo n > d/n; touch b`, "modified a, added d/n", "--apply=success", "-u", "1234").exits(0)
	c.outside(`find . ! -uid "$(id -u)" -o ! -gid "$(id -g)"; cat a d/n`).prints("A\nn\n")
}

// conflict causes a conflict: the host edits the file "a" while a sandbox edits "a" and "b".
// It returns the id of the changes that lockrun kept.
func (c cowCaller) conflict() string {
	c.t.Helper()
	cmd := c.lockrun(c.command(`echo inside | tee a > b; echo ready; read -r _`, "--apply=success")...)
	input, err := cmd.StdinPipe()
	testbed.Must(c.t, err)
	process := testbed.Start(c.t, cmd)
	process.Await("ready")
	c.write("a", "host\n")
	_, err = input.Write([]byte("\n"))
	testbed.Must(c.t, err)
	o := c.wait(process).exits(125).hasInStderr("conflict: " + c.dir + "/a changed")
	c.wantFile("a", "host\n")
	c.wantFile("b", "b\n")
	id := regexp.MustCompile(`changes discard (\w+)`).FindStringSubmatch(o.Stderr)
	if id == nil {
		c.t.Fatalf("no way on is given: %v", o.Outcome)
	}
	return id[1]
}

func TestCowConflict(t *testing.T) {
	onOverlayAndCopy(t, cowProject, func(c cowCaller) {
		first, second := c.conflict(), c.conflict()
		c.run("changes", "apply").isRefused("2 sets of changes")
		c.run("changes", "discard", first).prints("")
		c.run("changes", "show", first).isRefused("no kept changes", first)
		c.outside(`$LOCKRUN changes ls | awk 'NR > 1 { print $1, $4, $5, $6 }'`).prints(second + " kept 2 " + c.dir + "\n")
		c.run("changes", "show").prints("in " + c.dir + ":\nM a\nM b\nconflict: " + c.dir + "/a\n")
		c.outside(`$LOCKRUN changes show --patch | grep '^[-+][a-z]'`).prints("-host\n+inside\n-b\n+inside\n")

		var report struct {
			Applied   bool
			Conflicts []string
		}
		o := c.run("changes", "apply", "--json", second).exits(125).says("conflict")
		o.check(json.Unmarshal([]byte(o.Stdout), &report) == nil && !report.Applied && slices.Equal(report.Conflicts, []string{c.path("a")}), "the conflict as JSON")
		c.wantFile("b", "b\n")
		c.run("changes", "apply", "--force", second).prints("in " + c.dir + ":\nM a\nM b\n")
		c.outside(`cat a b`).prints("inside\ninside\n")
		c.wantNothingKept()
	})
}

func TestCowPatchIsEscapedOnATerminal(t *testing.T) {
	c := newCowCaller(t, isolation(), "")
	t.Cleanup(func() { c.run("box", "rm", "-f", "b") })
	c.run(slices.Concat([]string{"box", "create", "b", "-C", c.dir}, c.options)...).exits(0)
	c.run("box", "exec", "b", "--", "sh", "-c", `printf '\033[2J\n' > f`).exits(0)
	c.outside(`$LOCKRUN box diff --patch b | tail -1`).prints("+\x1b[2J\n")
	c.outside(`python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' $LOCKRUN box diff --patch b | tail -1`).prints(`+\033[2J` + "\r\n")
}

func TestCowChangesCommandRefusals(t *testing.T) {
	c := newCowCaller(t, isolation(), "")
	c.run("changes", "apply").isRefused("no kept changes")
	c.run("changes", "frob").isRefused(`unknown verb "frob"`)
	c.run("changes", "ls", "--force").isRefused("--force")
	c.run("changes", "discard", "../..").isRefused("no kept changes")
	c.write(c.top+"/lockrun/data/changes/0000abcd/plan.json", `{"version": 2}`)
	c.run("changes", "apply").isRefused("format version 2")
	c.run("changes", "discard", "0000abcd").prints("")
	c.wantNothingKept()
}

func TestCowWithEverythingOnOverlayfs(t *testing.T) {
	needMounts(t)
	onOverlayAndCopy(t, cowProject, func(c cowCaller) {
		const script = `rm -r d; mkdir d; echo z > d/z; echo A > a`
		want := c.directly(script)
		c.outside(`cd ` + c.top + `; mkdir upper work merged home/tmp`).exits(0)
		c.setenv("LOCKRUN_HOME", c.top+"/merged/lockrun")
		c.setenv("TMPDIR", c.top+"/merged/tmp")
		c.afterMounting(`cd ` + c.top + `; mount -t overlay -o userxattr,lowerdir=home,upperdir=upper,workdir=work none merged; cd merged/project`)
		c.run(c.command(script, "--apply=success")...).exits(0).hasInStderr("D d/sub/y")
		c.finish(c.program(append(c.wrapper, "sh", "-c", surveyTree)...)).prints(want)
	})
}

func TestCowNamesAMountInside(t *testing.T) {
	needMounts(t)
	onOverlayAndCopy(t, cowProject, func(c cowCaller) {
		c.afterMounting(`mount -t tmpfs none d/sub`)
		c.run(c.command(`true`)...).exits(125).hasInStderr(c.path("d/sub") + " is a mount")
	})
}

func TestCowOnAFullDiskCanBeFinished(t *testing.T) {
	needMounts(t)
	c := newCowCaller(t, isolation(), "")
	c.afterMounting(`mount -t tmpfs -o size=3m none .; cd "$PWD"`)
	o := c.finish(c.program(append(c.wrapper, "sh", "-c", `echo old > big; head -c 2M /dev/zero > filler
		$LOCKRUN --cow . --apply success -- sh -c 'echo a > a; head -c 2M /dev/zero > big'
		echo $?; rm filler; ls -A; cat big
		$LOCKRUN --cow . -- true; $LOCKRUN changes apply > /dev/null; ls -A; wc -c < big`)...)).
		prints("125\na\nbig\nold\na\nbig\n2097152\n").hasInStderr("big: no space left").hasInStderr("was cut short")
	o.check(strings.Count(o.Stderr, "was cut short") == 1, "one reminder")
	c.wantNothingKept()
}

// A shared TMPDIR lets the command reach the directory that holds its copy.
func TestCowFollowsNoLinkInPlaceOfItsCopy(t *testing.T) {
	if landlockABI() == 0 {
		t.Skip("needs Landlock")
	}
	c := newCowCaller(t, "--isolation=landlock", "")
	c.write(c.top+"/secrets/key", "secret")
	c.setenv("TMPDIR", c.mkdir(c.top+"/tmp"))
	c.run(c.command(`copy=$PWD; cd /; rmdir "$copy"; ln -s `+c.top+`/secrets "$copy"; echo swapped`, "--apply=always", "-w", c.top+"/tmp")...).
		hasStdout("swapped\n").exits(125).hasInStderr("leads through a link")
	c.wantNoFile("key")
}
