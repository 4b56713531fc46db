package integration

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// cowSession is a --cow sandbox that stays open while the host works: a single run, or a box.
type cowSession struct {
	// do runs a script in it, and returns the output.
	do func(script string) string
	// apply ends it and applies its changes. force applies them after a conflict.
	apply, force func() outcome
}

func (c cowCaller) isCopy() bool { return c.options[0] == "--isolation=landlock" }

func (c cowCaller) openRun(options ...string) cowSession {
	c.t.Helper()
	cmd := c.lockrun(slices.Concat(c.options, options, []string{"--apply=always", "--", "sh"})...)
	input, err := cmd.StdinPipe()
	testbed.Must(c.t, err)
	output, toOutput, err := os.Pipe()
	testbed.Must(c.t, err)
	cmd.Stdout = toOutput
	process := testbed.Start(c.t, cmd)
	toOutput.Close()
	s := cowSession{force: func() outcome { return c.run("changes", "apply", "--force") }}
	s.do = func(script string) string {
		c.t.Helper()
		_, _ = io.WriteString(input, "("+script+"\n) < /dev/null; printf '\\0'\n")
		var text []byte
		for buffer := make([]byte, 4096); !slices.Contains(text, 0); {
			size, err := output.Read(buffer)
			if err != nil {
				c.t.Fatal(process.Wait())
			}
			text = append(text, buffer[:size]...)
		}
		return string(text[:len(text)-1])
	}
	s.apply = func() outcome {
		defer output.Close()
		testbed.Must(c.t, input.Close())
		return c.wait(process)
	}
	s.do("true")
	return s
}

func (c cowCaller) openBox(options ...string) cowSession {
	c.t.Helper()
	b := c.newBox(slices.Concat(c.options, options, []string{"-C", c.dir})...)
	return cowSession{
		do:    func(script string) string { return b.exec(script).Stdout },
		apply: func() outcome { return b.do("apply") },
		force: func() outcome { return b.do("apply", "--force") },
	}
}

// inRunAndBox runs a test on an overlay and on a copy, each in a single run and in a box.
func inRunAndBox(t *testing.T, setup string, test func(c cowCaller, open func(options ...string) cowSession)) {
	t.Parallel()
	t.Run("run", func(t *testing.T) { onOverlayAndCopy(t, setup, func(c cowCaller) { test(c, c.openRun) }) })
	t.Run("box", func(t *testing.T) { onOverlayAndCopy(t, setup, func(c cowCaller) { test(c, c.openBox) }) })
}

func (c *caller) makeSocket(name string) {
	c.t.Helper()
	testbed.Must(c.t, unix.Mknod(c.path(name), unix.S_IFSOCK|0o644, 0))
}

// A mark is a line of a file, or the name of something that cannot be read. Each is unique.
var markPattern = regexp.MustCompile(`(line|key|vault|socket)-\d+`)

// marks returns the path of each mark in the project.
func (c cowCaller) marks() map[string]string {
	found := map[string]string{}
	testbed.Must(c.t, filepath.WalkDir(c.dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case markPattern.MatchString(entry.Name()):
			if found[entry.Name()] = path; entry.IsDir() {
				return fs.SkipDir
			}
		case entry.Type().IsRegular():
			for _, mark := range markPattern.FindAllString(testbed.ReadFile(c.t, path), -1) {
				found[mark] = path
			}
		}
		return nil
	}))
	return found
}

var (
	hostEdits = []string{
		"echo MARK >> TO", "echo MARK > TO", "echo MARK > saved; mv -T saved TO", "mv -T FROM TO", "mv -T FROM TO.new", "rm -rf TO",
		"rm -rf TO; echo MARK > TO", "rm -rf TO; mkdir TO; echo MARK > TO/a", "touch -r TO ../time; echo MARK > TO; touch -r ../time TO",
		"p=TO; rm -rf \"$p\"; mv -T ../spare \"$p\"; echo MARK > \"$p/new\"", "mv -T a a.old; mv -T ../spare a; echo MARK > a/new",
	}
	sandboxEdits = []string{
		"echo MARK >> TO", "echo MARK > TO", "sed -i s/^/x/ TO", "rm -rf TO", "rm -rf TO; mkdir TO", "rm -rf TO; echo MARK > TO",
		"rm -rf TO; ln -s nowhere TO", "mv -T FROM TO", "mv -T FROM TO.new", "mv -T a moved", "mkdir -p TO", "touch TO",
	}
)

// The host and a sandbox take turns at random edits. The apply may remove a mark from the host only if the
// mark has not moved since the start, the sandbox could see it, and the sandbox removed it.
func TestCowLosesNothingOfABusyHost(t *testing.T) {
	skipInGuest(t)
	seeds := 6
	if testing.Short() {
		seeds = 1
	}
	inRunAndBox(t, "", func(c cowCaller, open func(...string) cowSession) {
		outcomes := map[int]int{}
		for seed := range max(seeds, requestedKills(0)) {
			outcomes[c.playBusyHost(seed, open)]++
		}
		c.t.Log("statuses:", outcomes)
		if !testing.Short() && (outcomes[0] == 0 || outcomes[125] == 0) {
			c.t.Errorf("want both applies and conflicts, not %v", outcomes)
		}
	})
}

func (c cowCaller) playBusyHost(seed int, open func(...string) cowSession) (status int) {
	random, count, story := rand.New(rand.NewPCG(uint64(seed), 2)), 0, ""
	numbered := func(who, script string) string {
		for ; strings.Contains(script, "MARK"); count++ {
			script = strings.Replace(script, "MARK", fmt.Sprint("line-", count), 1)
		}
		story += "# " + who + "\n" + script
		return script
	}
	c.outside(numbered("set-up", `chmod -R u+rwx .; rm -rf ./* ../spare "$LOCKRUN_HOME"/data/changes; mkdir -p a/a a/b b/a ../spare/a ../spare/b
		for f in {a/a,a/b,b/a,../spare/a,../spare/b}/{a,b} {.,a,b,../spare}/'c c'; do echo "line-$((1000 + n++))" > "$f"; done
		echo 1 > a/key-1; echo 2 > b/a/key-2; mkdir a/b/vault-1; echo 3 > a/b/vault-1/inner; chmod 0 a/key-1 b/a/key-2 a/b/vault-1
	`)).exits(0)
	c.makeSocket("a/a/socket-1")
	c.makeSocket("b/socket-2")
	atStart, s := c.marks(), open()
	s.do(numbered("sandbox", randomEdits(random, 3, sandboxEdits...)))
	c.outside(numbered("host", randomEdits(random, 2, hostEdits...)))
	s.do(numbered("sandbox", randomEdits(random, 3, sandboxEdits...)))
	inView := markPattern.FindAllString(s.do("exec 2> /dev/null; find .; find . -type f -exec cat {} +"), -1)
	c.outside(numbered("host", randomEdits(random, 1, hostEdits...)))

	before, o := c.marks(), s.apply()
	isUnseen := func(mark string) bool {
		return c.isCopy() && (strings.HasPrefix(mark, "socket") || !isRoot() && !strings.HasPrefix(mark, "line"))
	}
	after := c.marks()
	for mark, path := range before {
		if after[mark] == "" && (atStart[mark] != path || isUnseen(mark) || slices.Contains(inView, mark)) {
			c.t.Errorf("%s is lost from %s", mark, path)
		}
	}
	if o.Code != 0 {
		o.exits(125).hasInStderr("conflict").check(maps.Equal(before, after), "the host to be untouched")
		s.force()
		after = c.marks()
		for mark, path := range before {
			if isUnseen(mark) && atStart[mark] == path && after[mark] == "" {
				c.t.Errorf("%s is lost from %s by force", mark, path)
			}
		}
	}
	if before["vault-1"] != "" && (o.Code == 0 && after["vault-1"] != "" || isUnseen("vault-1") && before["vault-1"] == atStart["vault-1"]) {
		c.outside("chmod -R u+rwx .; find . -name inner -exec cat {} + | uniq").prints("3\n")
	}
	if c.t.Failed() {
		c.t.Fatalf("seed %d:\n%s\n%v", seed, strings.ReplaceAll(story, renameFunction, ""), o.Outcome)
	}
	return o.Code
}
