package integration

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

const applyQuestion = "apply the changes? "

type reviewResult struct {
	Kept    string
	Applied bool
	Changes []listedChange
}

func (c cowCaller) reviewResult() (r reviewResult) {
	c.t.Helper()
	testbed.Must(c.t, json.Unmarshal([]byte(testbed.ReadFile(c.t, c.top+"/result.json")), &r))
	return r
}

// wantKeptEdit checks that the edit of the file a has not reached the host, and that the result's id applies it.
func (c cowCaller) wantKeptEdit() {
	c.t.Helper()
	c.wantFile("a", "a\n")
	c.run("changes", "apply", c.reviewResult().Kept).exits(0)
	c.wantFile("a", "A\n")
	c.wantNothingKept()
}

func (c cowCaller) ask(term *testbed.Terminal, script string) *testbed.Process {
	return term.Start(c.lockrun(c.command(script, "--apply=ask", "--result", c.top+"/result.json")...))
}

func TestApplyKeep(t *testing.T) {
	skipIfShort(t)
	onOverlayAndCopy(t, cowProject, func(c cowCaller) {
		c.change("true", "", "--apply=keep").exits(0).saysNothing()
		c.wantNothingKept()
		o := c.change("echo A > a; exit 3", "modified a", "--apply=keep").exits(3)
		o.hasInStderr("lockrun: M a\n").hasInStderr("`lockrun changes apply " + c.reviewResult().Kept + "`")
		c.wantKeptEdit()
	})
}

func TestApplyAsk(t *testing.T) {
	onOverlayAndCopy(t, cowProject, func(c cowCaller) {
		term := testbed.NewTerminal(c.t)
		modes := term.Modes()
		process := c.ask(term, `printf 'A\033[8m\n' > a; exit 3`)
		term.Expect("lockrun: M a\r\n")
		for _, step := range [][2]string{{"p\n", "-a\r\n+A\\033[8m\r\n"}, {"l\n", "M a\r\n"}, {"\n", "\r\n"}, {"yes\n", "were applied"}} {
			term.Expect(applyQuestion)
			c.wantFile("a", "a\n")
			term.Type(step[0])
			term.Expect(step[1])
		}
		c.wait(process).exits(3).check(term.Modes() == modes, "the terminal's modes as they were")
		c.wantFile("a", "A\033[8m\n")
		if r := c.reviewResult(); !r.Applied || r.Kept != "" {
			c.t.Errorf("the result is %+v", r)
		}
		c.wantNothingKept()
	})
}

func TestApplyAskLosesNothingWithoutAnAnswer(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for name, end := range map[string]func(*testbed.Terminal, *testbed.Process){
		"keep":    func(term *testbed.Terminal, _ *testbed.Process) { term.Type("k\n") },
		"Ctrl-D":  func(term *testbed.Terminal, _ *testbed.Process) { term.Type("y\x04\x04") },
		"Ctrl-C":  func(term *testbed.Terminal, _ *testbed.Process) { term.Type("y\x03") },
		"hang-up": func(term *testbed.Terminal, _ *testbed.Process) { term.HangUp() },
		"SIGTERM": func(_ *testbed.Terminal, process *testbed.Process) { process.Signal(unix.SIGTERM) },
	} {
		t.Run(name, func(t *testing.T) {
			c, term := newCowCaller(t, "--isolation=auto", cowProject), testbed.NewTerminal(t)
			process := c.ask(term, `echo A > a`)
			term.Expect(applyQuestion)
			end(term, process)
			if c.wait(process).exits(0); name != "hang-up" {
				term.Expect("`lockrun changes apply " + c.reviewResult().Kept + "`")
			}
			c.wantKeptEdit()
		})
	}
	t.Run("no terminal", func(t *testing.T) {
		c := newCowCaller(t, "--isolation=auto", cowProject)
		cmd := c.lockrun(c.command(`echo A > a`, "--apply=ask", "--result", c.top+"/result.json")...)
		cmd.Stdin, cmd.SysProcAttr = strings.NewReader("y\n"), &syscall.SysProcAttr{Setsid: true}
		c.finish(cmd).exits(0).hasInStderr("lockrun: M a\n").hasInStderr("no terminal to ask on, so the changes are kept")
		c.wantKeptEdit()
	})
	t.Run("conflict", func(t *testing.T) {
		c, term := newCowCaller(t, "--isolation=auto", cowProject), testbed.NewTerminal(t)
		process := c.ask(term, `echo A > a`)
		term.Expect(applyQuestion)
		c.write("a", "host\n")
		term.Type("y\n")
		c.wait(process).exits(125)
		term.Expect("`lockrun changes apply --force " + c.reviewResult().Kept + "`")
		c.wantFile("a", "host\n")
	})
}

func TestCommandCannotAnswerForTheUser(t *testing.T) {
	skipIfShort(t)
	onOverlayAndCopy(t, cowProject, func(c cowCaller) {
		term := testbed.NewTerminal(c.t)
		process := c.ask(term, `echo A > a; echo y; echo y > /dev/tty || true; printf 'query\033[c'`)
		term.Expect("query")
		term.Type("y\ny\ny") // as a terminal's reply, or keys that were meant for the command
		term.Expect(applyQuestion)
		term.Type("\x1b[?1;2c\ny\n") // a reply that comes late
		term.Expect(applyQuestion)
		term.Type("n\n")
		term.Expect("were discarded")
		c.wait(process).exits(0)
		c.wantFile("a", "a\n")
		c.wantNothingKept()
	})
}

const installPackages = `echo A > d/x; echo '{}' > .mcp.json; echo hook > .git/hooks/pre-push
	for p in 1 2 3; do mkdir -p node_modules/$p/.vscode; (cd node_modules/$p; touch .vscode/tasks.json $(seq 20)); done; cd d; touch $(seq 60)`

func TestListFoldsAndMarks(t *testing.T) {
	skipIfShort(t)
	const folded = "A .git/hooks/pre-push  (! runs on the host)\nA .mcp.json  (! runs on the host)\nA d/ (60 added)\nM d/x\nA node_modules/ (63 added)\n"
	onOverlayAndCopy(t, cowProject+"; mkdir -p .git/hooks", func(c cowCaller) {
		o := c.run(c.command(installPackages, "--apply=keep", "--result", c.top+"/result.json")...).exits(0)
		o.check(strings.Contains(strings.Join(o.messages(), ""), "):\n"+folded), "the folded list")
		all := c.reviewResult().Changes
		o.check(len(all) == 126 && all[1].RunsOnHost && !slices.ContainsFunc(all[2:], func(c listedChange) bool { return c.RunsOnHost }), "each change, and two marks")

		// Through a pipe, each path is alone on its line, and only node_modules is folded.
		o = c.run("changes", "show").exits(0).says("--all lists every path")
		o.check(strings.Contains(o.Stdout, "\nA .mcp.json\nA d/1\n") &&
			strings.HasSuffix(o.Stdout, "M d/x\nA node_modules/ (63 added)\nruns on the host: .git/hooks/pre-push\nruns on the host: .mcp.json\n"), "a list for programs")
		o = c.run("changes", "show", "--all").exits(0)
		o.check(strings.Count(o.Stdout, "\nA node_modules/") == 63, "every path")

		b := c.leavePending(installPackages, true).box
		term := testbed.NewTerminal(c.t)
		c.wait(term.Start(c.lockrun("box", "diff", b.name, c.dir))).exits(0)
		term.Expect(strings.NewReplacer("A ", "A "+c.dir+"/", "M ", "M "+c.dir+"/", "\n", "\r\n").Replace(folded))
		o = b.do("diff", c.dir+"/node_modules").exits(0).saysNothing()
		o.check(strings.Count(o.Stdout, "\n") == 63, "every path in the directory that was asked for")
		b.do("diff", c.dir).hasInStderr("by themselves: " + c.dir + "/.git/hooks/pre-push, " + c.dir + "/.mcp.json\n")

		process := c.ask(term, installPackages)
		term.Expect(applyQuestion)
		term.Type("p\n")
		patch := term.Expect("leaves out the folded directories")
		term.Expect(applyQuestion)
		term.Type("n\n")
		c.wait(process).check(strings.Contains(patch, "+++ b/d/x") && !strings.Contains(patch, "node_modules"), "a patch of what is listed, not %q", patch)
	})
}
