package integration

import (
	_ "embed"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

//go:embed testdata/ordinary.txtar
var ordinaryCommands string

// ordinarySandbox is one way to run a command with the project writable.
type ordinarySandbox struct {
	name    string
	options []string
	box     bool
}

func ordinarySandboxes() []ordinarySandbox {
	all := []ordinarySandbox{
		{"landlock", []string{"--isolation=landlock", "-w", "."}, false},
		{"landlock-box", []string{"--isolation=landlock", "-w", "."}, true},
		{"namespaces", []string{"-w", "."}, false},
		{"namespaces-box", []string{"-w", "."}, true},
		{"namespaces-cow", []string{"--cow", "."}, false},
	}
	if lacksNamespaces() {
		return all[:2]
	}
	return all
}

// command returns lockrun's arguments. execOptions are for a box's command alone.
func (s ordinarySandbox) command(c *caller, options, execOptions []string, command ...string) []string {
	options = slices.Concat(s.options, options)
	if s.box {
		options = slices.Concat([]string{"box", "exec", c.newBox(append(options, "-C", c.dir)...).name}, execOptions)
	}
	return slices.Concat(options, []string{"--"}, command)
}

// resetProject gives the working directory the same seeded tree each time, as src.
func (c *caller) resetProject() {
	c.outside("chmod -R u+rwX .; find . -mindepth 1 -delete").exits(0)
	random := rand.New(rand.NewPCG(13, 0))
	names := []string{"a", "b c", "é", "-dash", ".dot", "long-" + strings.Repeat("x", 120)}
	for i := range 12 {
		name := fmt.Sprintf("src/%s/%s%d", names[random.IntN(len(names))], names[random.IntN(len(names))], i)
		testbed.WriteFile(c.t, c.path(name), strings.Repeat(fmt.Sprintln(random.Int()), random.IntN(500)), []os.FileMode{0o644, 0o755, 0o444, 0o600}[random.IntN(4)])
	}
	testbed.Must(c.t, os.Link(c.write("src/file", "text\n"), c.path("src/hard")))
	testbed.Must(c.t, os.Symlink("file", c.path("src/soft")))
	c.write("foreign.tar", string(testbed.Layer(c.t, "d/ owner=1234:50", "d/f text=x owner=1234:50")))
}

// directive returns what follows "# name:" on each such line of a script.
func directive(script, name string) (values []string) {
	for line := range strings.Lines(script) {
		if value, found := strings.CutPrefix(line, "# "+name+": "); found {
			values = append(values, strings.TrimSpace(value))
		}
	}
	return values
}

// documentedDifference returns the words of the docs that explain why a script differs in a sandbox, or "".
func documentedDifference(script string, sandbox ordinarySandbox) string {
	for _, difference := range directive(script, "differs") {
		where, words, _ := strings.Cut(difference, ": ")
		if where == "everywhere" || where == "as root" && isRoot() || strings.Contains(sandbox.name, where) {
			return words
		}
	}
	return ""
}

func (c *caller) needPrograms(programs ...string) {
	for _, program := range programs {
		if c.finish(c.program("sh", "-c", "command -v "+program)).Code != 0 {
			c.t.Skip("needs " + program)
		}
	}
}

func TestOrdinaryCommandsGiveWhatTheyGiveOutside(t *testing.T) {
	t.Parallel()
	for _, entry := range strings.Split(ordinaryCommands, "\n-- ")[1:] {
		name, script, _ := strings.Cut(entry, " --\n")
		t.Run(name, func(t *testing.T) {
			c := newCaller(t)
			if testbed.InGuest() && len(directive(script, "guests")) == 0 {
				t.Skip("is the same on every kernel")
			}
			c.needPrograms(strings.Fields(strings.Join(directive(script, "needs"), " "))...)
			options := strings.Fields(strings.Join(directive(script, "options"), " "))
			command := []string{"bash", "-c", "exec 2>&1; set -eo pipefail\n" + script}
			defer c.outside("chmod -R u+rwX .")
			c.resetProject()
			outside := c.finish(c.program(command...)).exits(0)
			outside.check(outside.Stdout != "", "some output to compare")
			for _, sandbox := range ordinarySandboxes() {
				if testbed.InGuest() && sandbox.box {
					continue
				}
				c.resetProject()
				inside := c.run(sandbox.command(c, options, nil, command...)...)
				same, words := inside.Code == 0 && inside.Stdout == outside.Stdout, documentedDifference(script, sandbox)
				inside.check(same || words != "", "in %s, as outside: %q", sandbox.name, outside.Stdout)
				inside.check(!same || words == "", "in %s, the difference that the docs give: %s", sandbox.name, words)
			}
		})
	}
}

func TestDocsListEachDifferenceFromOutside(t *testing.T) {
	if testing.Short() {
		t.Skip("needs the checkout")
	}
	pages, err := exec.Command("sh", "-c", "cat ../../docs/*.md").Output()
	testbed.Must(t, err)
	docs := strings.Join(strings.Fields(string(pages)), " ")
	for _, difference := range directive(ordinaryCommands, "differs") {
		if _, words, _ := strings.Cut(difference, ": "); !strings.Contains(docs, words) {
			t.Errorf("no page says %q", words)
		}
	}
}

func TestOrdinaryREPLsOnATerminal(t *testing.T) {
	t.Parallel()
	for _, repl := range []struct{ command, prompt, input string }{
		{"python3 -q", ">>> ", "6 * 7"},
		{"env PS1=in>\\040 bash --norc -i", "in> ", "echo $((6 * 7))"},
		{"node", "> ", "6 * 7"},
	} {
		command := strings.Fields(repl.command)
		t.Run(command[0], func(t *testing.T) {
			skipIfShort(t)
			c := newCaller(t)
			c.needPrograms(command[0])
			converse := func(term *testbed.Terminal, process *testbed.Process) int {
				term.Expect(repl.prompt)
				term.Type(repl.input + "\r")
				term.Expect("42\r\n")
				term.Expect(repl.prompt)
				term.Type(ctrlD)
				return process.Wait().Code
			}
			term := testbed.NewTerminal(t)
			outside := converse(term, term.Start(c.program(command...)))
			for _, sandbox := range ordinarySandboxes() {
				if inside := converse(c.onTerminal(sandbox.command(c, nil, []string{"-i", "--tty"}, command...)...)); inside != outside {
					t.Errorf("status %d in %s, and %d outside", inside, sandbox.name, outside)
				}
			}
		})
	}
}
