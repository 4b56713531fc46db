package integration

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// liveShell is a shell in a sandbox that runs while the test edits the host.
type liveShell struct {
	*caller
	process *testbed.Process
	input   io.WriteCloser
	asked   int
}

// eachKindOfSandbox runs a test for a single run and for a box. start is given the options of a run.
func eachKindOfSandbox(t *testing.T, test func(c *caller, start func(options ...string) *liveShell)) {
	t.Parallel()
	for _, kind := range []string{"run", "box"} {
		t.Run(kind, func(t *testing.T) {
			c := newCaller(t)
			test(c, func(options ...string) *liveShell {
				args := slices.Concat(options, []string{"--result", c.top + "/result.json", "--", "sh"})
				if kind == "box" {
					args = []string{"box", "exec", c.newBox(append(options, "-C", c.dir)...).name, "-i", "--result", c.top + "/result.json", "--", "sh"}
				}
				cmd := c.lockrun(args...)
				input, err := cmd.StdinPipe()
				testbed.Must(t, err)
				s := &liveShell{caller: c, process: testbed.Start(t, cmd), input: input}
				s.do("true")
				return s
			})
		})
	}
}

// do runs a script in the shell, and waits for it to finish.
func (s *liveShell) do(script string) {
	s.t.Helper()
	s.asked++
	_, err := fmt.Fprintf(s.input, "%s\necho step %d.\n", script, s.asked)
	testbed.Must(s.t, err)
	s.process.Await(fmt.Sprintf("step %d.\n", s.asked))
}

// until waits until a shell condition is true in the sandbox.
func (s *liveShell) until(condition string) {
	s.t.Helper()
	s.do("until { " + condition + "; } >/dev/null 2>&1; do sleep 0.01; done")
}

// end closes the shell's input. It returns the outcome, and the result's reports of paths that were briefly exposed.
func (s *liveShell) end() (o outcome, lapses []string) {
	s.t.Helper()
	_ = s.input.Close()
	o = s.wait(s.process)
	return o, slices.DeleteFunc(s.readResult(s.top+"/result.json").Degraded, func(line string) bool { return !strings.Contains(line, "a moment") })
}

// secretFiles lie at or beneath hiddenPaths. The last is a symbolic link at first.
var (
	hiddenPaths = []string{"--hide", ".env", "--hide", "config/deep/token", "--hide", "keys", "--hide", "linked"}
	secretFiles = []string{".env", "config/deep/token", "keys/id", "linked"}
)

func (c *caller) writeSecrets() {
	for _, name := range secretFiles[:3] {
		c.write(name, "SECRET\n")
	}
	testbed.Must(c.t, os.Symlink(c.write(c.top+"/outside", "SECRET\n"), c.path("linked")))
}

// editSomehow gives a file new content in one of the ways that editors, git and scripts do.
func (c *caller) editSomehow(random *rand.Rand, name, content string) {
	c.t.Helper()
	top, _, _ := strings.Cut(name, "/")
	switch random.IntN(5) {
	case 0: // in place
	case 1:
		testbed.Must(c.t, os.Rename(c.write(c.top+"/new", content), c.path(name)))
		return
	case 2:
		testbed.Must(c.t, os.Rename(c.path(name), c.path(name+"~")))
		defer os.Remove(c.path(name + "~"))
	case 3:
		testbed.Must(c.t, os.RemoveAll(c.path(top)))
	case 4:
		testbed.Must(c.t, os.Rename(c.path(top), c.path(fmt.Sprint(top, ".", random.Int()))))
	}
	c.write(name, content)
}

func editCount() int {
	if testbed.InGuest() {
		return 8
	}
	return 40
}

func TestHiddenPathsAreNeverReadWhileTheHostEdits(t *testing.T) {
	t.Parallel()
	readAll := "cat " + strings.Join(secretFiles, " ") + " 2>/dev/null"
	for seed, share := range []string{"-r", "--cow"} {
		t.Run(share, func(t *testing.T) {
			eachKindOfSandbox(t, func(c *caller, start func(...string) *liveShell) {
				c.writeSecrets()
				c.inside(readAll, share, ".", "-r", c.top+"/outside").prints(strings.Repeat("SECRET\n", 4))

				s, random := start(append([]string{share, "."}, hiddenPaths...)...), rand.New(rand.NewPCG(13, uint64(seed)))
				// Looking the new names up makes an overlay move its own entries along with the host's renames.
				s.do("while :; do for f in " + strings.Join(secretFiles, " ") + "; do read x <$f && echo $x; done; test -e config.*/. -o -e keys.*/.; done 2>/dev/null & loop=$!")
				for range editCount() {
					c.editSomehow(random, secretFiles[random.IntN(len(secretFiles))], "SECRET\n")
					s.do("ls -d */. >/dev/null 2>&1; " + readAll)
				}
				s.do("kill $loop")
				o, lapses := s.end()
				o.exits(0).check(!strings.Contains(o.Stdout, "SECRET") && len(lapses) == 0, "no secret, and no lapse in %q", lapses)
			})
		})
	}
}

func TestCoversInAWritableShareAreRestored(t *testing.T) {
	eachKindOfSandbox(t, func(c *caller, start func(...string) *liveShell) {
		c.writeSecrets()
		protected := []string{"Makefile", ".git/hooks/pre-commit", "copied/file"}
		for _, name := range protected {
			c.write(name, "host\n")
		}
		s := start(append([]string{"-w", ".", "-r", "Makefile", "-r", ".git/hooks", "--cow", "copied"}, hiddenPaths...)...)
		random := rand.New(rand.NewPCG(13, 2))
		for range editCount() {
			if name := slices.Concat(secretFiles, protected[:2])[random.IntN(6)]; slices.Contains(protected, name) {
				c.editSomehow(random, name, "host\n")
				s.until("! test -w " + name)
			} else {
				c.editSomehow(random, name, "SECRET\n")
				s.until("! cat " + name)
			}
			s.do("{ cat " + strings.Join(secretFiles, " ") + "; echo planted | tee " + strings.Join(protected[:2], " ") + " >/dev/null; } 2>/dev/null")
			c.wantFile("Makefile", "host\n")
			c.wantFile(".git/hooks/pre-commit", "host\n")
		}

		c.outside("rm -r .git copied keys; mkdir -p .git/hooks copied").exits(0)
		s.until("! test -w .git/hooks && ! test -w copied && grep -q ' " + c.dir + "/.git ' /proc/self/mountinfo")
		s.do("mv .git moved 2>/dev/null; echo allowed > other")
		c.wantNoFile("moved")
		c.wantFile("other", "allowed\n")

		o, lapses := s.end()
		o.exits(0).check(!strings.Contains(o.Stdout, "SECRET"), "no secret").hasInStderr("lockrun: degraded: the protected path " + c.path(".git/hooks"))
		o.check(slices.ContainsFunc(lapses, func(line string) bool { return strings.Contains(line, "the hidden path "+c.path("keys")) }), "keys in %q", lapses)
	})
}

func TestStrictEndsTheCommandAtALapse(t *testing.T) {
	eachKindOfSandbox(t, func(c *caller, start func(...string) *liveShell) {
		c.write(".env", "SECRET\n")
		if c.inside("true", "--strict", "-w", ".").Code != 0 {
			c.t.Skip("this host enforces something else by a weaker method")
		}
		s := start("--strict", "-w", ".", "--hide", ".env")
		c.outside("echo more >> .env; touch other").exits(0)
		s.do("true")
		c.outside("rm .env").exits(0)
		testbed.WaitFor(c.t, "the command to be ended", s.process.Exited)
		o, lapses := s.end()
		o.exits(125).says("--strict", c.path(".env"), "removed").check(len(lapses) == 1, "one lapse in %q", lapses)
		c.wantNoFile(".env")
	})
}

func TestHidingLeavesTheRestOfAShareAsItIs(t *testing.T) {
	eachKindOfSandbox(t, func(c *caller, start func(...string) *liveShell) {
		c.writeSecrets()
		c.outside("chmod 750 config; git init -q; mkdir src out; echo 1 | tee top src/inner config/other; touch -d 2001-02-03 config/deep").exits(0)
		const describe = "stat -c '%n %a %u %Y' . config config/deep src; ls -A . config; cd out; git rev-parse --show-toplevel; cd .."
		s := start(append([]string{"-r", ".", "-w", "out"}, hiddenPaths...)...)
		s.do(describe + "; cat top src/inner config/other src/new >/dev/null 2>&1")
		outside := c.outside(describe).Stdout

		c.outside("sed -i s/1/2/ top src/inner config/other; echo 2 > src/new; mv .env backup").exits(0)
		s.until(`test "$(cat top src/inner config/other src/new | tr -d '\n')" = 2222 && test -e backup && ! cat backup`)
		o, lapses := s.end()
		o.exits(0).check(strings.Contains(o.Stdout, outside) && len(lapses) == 0, "no lapse, and %q", outside)
	})
}

func TestHidingInAShareThatHoldsAMount(t *testing.T) {
	c := newCaller(t)
	c.write(".env", "SECRET\n")
	c.afterMounting("mount -t tmpfs tmpfs " + c.mkdir("mounted") + "; echo shown > mounted/file; (until test -e started/yes; do sleep 0.01; done; sed -i s/T/T2/ .env; touch edited) & true")
	c.inside("cat mounted/file; touch started/yes; until test -e edited && ! cat .env >/dev/null 2>&1; do sleep 0.01; done", "--hide", ".env", "-w", c.mkdir("started")).
		prints("shown\n").hasInStderr("the hidden path " + c.path(".env") + " was replaced")
}

func TestBoxSeesTheHostAsItIsAtEachCommand(t *testing.T) {
	c := newCaller(t)
	c.outside("mkdir d; echo 1 | tee f d/f mine ../single ../written").exits(0)
	c.write(c.home+"/dir/f", "1\n")
	b := c.newBox("--cow", ".", "-C", c.dir, "-r", "../single", "-r", "../dir:/dir", "-w", "../written:/workspace/written", "-r", "d/f")
	const readAll = "cat f d/f n d/n ../single /dir/f /workspace/written mine"
	b.do("sh", "echo box > mine; "+readAll).hasStdout("1\n1\n1\n1\n1\nbox\n")

	for i, verb := range [][]string{{"exec", "--", "sh", "-c", readAll}, {"sh", readAll}} {
		value := fmt.Sprintln(i + 2)
		for _, name := range []string{"f", "d/f", "n", "d/n", "../single", "../written"} {
			testbed.Must(t, os.Rename(c.write(c.top+"/new", value), c.path(name)))
		}
		testbed.Must(t, os.RemoveAll(c.home+"/dir"))
		c.write(c.home+"/dir/f", value)
		b.do(verb[0], verb[1:]...).prints(strings.Repeat(value, 7) + "box\n").saysNothing()
	}
	c.outside("sed -i s/3/4/ f; rm n").exits(0)
	b.do("read", "f").prints("4\n")
	b.exec("cat n").fails("No such file")
	b.exec("echo x > ../single").fails("Read-only")
	b.exec("echo x > d/f").fails("Read-only")
	b.exec("echo 5 > /workspace/written").exits(0)
	c.wantFile("../written", "5\n")
}

func TestBoxIsToldOfAShareThatItCannotFollow(t *testing.T) {
	c := newCaller(t)
	c.write("settings/file", "1\n")
	share := "settings:/settings"
	if lacksNamespaces() {
		share = "settings"
	}
	b := c.newBox(isolation(), "-w", share)
	c.outside("mv settings old; mkdir settings").exits(0)
	b.exec("true").exits(0).says(c.path("settings"), "replaced", "box stop")
	b.do("stop").exits(0)
	b.do("start").exits(0)
	b.exec("true").exits(0).saysNothing()
}

func TestIdleBoxHasNoLapse(t *testing.T) {
	c := newCaller(t)
	c.write(".env", "SECRET\n")
	b := c.newBox("-w", ".:/workspace", "--hide", ".env")
	c.outside("sed -i s/T/T2/ .env").exits(0)
	o := b.exec("cat .env").hasStdout("").fails("Permission denied")
	o.check(!strings.Contains(o.Stderr, "a moment"), "no lapse")
}

func TestRunIsToldThatItsWritableFileWasReplaced(t *testing.T) {
	c := newCaller(t)
	c.write("log", "")
	cmd := c.lockrun(shell("echo started; read x; echo lost >> log; true", "-w", "log")...)
	input, err := cmd.StdinPipe()
	testbed.Must(t, err)
	process := testbed.Start(t, cmd)
	process.Await("started")
	c.outside("echo new > other; mv other log").exits(0)
	testbed.Must(t, input.Close())
	c.wait(process).says(c.path("log"), "replaced")
	c.wantFile("log", "new\n")
}

func TestHiddenPathOfARootfsOutlastsTheHostsRename(t *testing.T) {
	c := newCaller(t)
	root := testbed.Busybox(t)
	c.write(root+"/keys/id", "SECRET\n")
	b := c.newBox("--rootfs", root, "--hide", "/keys")
	testbed.Must(t, os.Rename(root+"/keys", root+"/old"))
	c.write(root+"/keys/id", "SECRET\n")
	c.write(root+"/new", "shown\n")
	b.exec("ls /old >/dev/null; cat /new /keys/id").hasStdout("shown\n").fails("No such file")
}

func TestCoversOutlastUnusualEdits(t *testing.T) {
	t.Parallel()
	const hidden, protected = "! cat ", "! test -w "
	for name, test := range map[string]struct {
		before, options string
		// steps alternate between a script to run on the host and a condition that must then become true inside.
		steps []string
	}{
		"protected link":     {"touch a; ln -s a f", "-w . -r f", []string{"true", "! rm f", "sed -i 1d f", protected + "f"}},
		"link on the way":    {"mkdir v1 v2; touch v1/f v2/f; ln -s v1 d", "-w . --hide d/f", []string{"ln -sfn v2 d", hidden + "d/f"}},
		"held link":          {"mkdir v1 v2; touch v1/f v2/f; ln -s v1 d", "-r . --hide d/f", []string{"ln -sfn v2 d; touch new", "test -e new && ! cat d/f && ! cat v2/f"}},
		"replaced by a link": {"mkdir d other", "-w . -r d", []string{"rmdir d; ln -s other d", protected + "d/"}},
		"link to elsewhere":  {"mkdir d ../other", "-w . -w ../other -r d", []string{"rmdir d; ln -s ../other d", "! touch d/$(date +%N)"}},
		"absolute link":      {"mkdir d; touch d/f", "-w . --hide d/f", []string{"mv d e; ln -s $PWD/e d; sed -i 1d d/f", hidden + "d/f"}},
		"inside a new parent": {"mkdir d; touch d/f", "-w . --hide d/f", []string{
			"rm -r d; mkdir d", "cd d", "touch d/f", "test -e f && ! cat f && grep -q /project/d.r /proc/self/mountinfo", "sed -i 1d d/f", hidden + "f",
		}},
		"moved out of a pin": {"mkdir d; touch d/f", "-w . --hide d/f", []string{"mv d/f moved", hidden + "moved"}},
		"moved under --cow":  {"touch f", "--cow . --hide f", []string{"true", "! test -e moved", "mv f moved; touch f", "test -e moved && ! cat moved"}},
		"renamed share": {"mkdir -p p/d; touch p/d/f", "-w p:/p --hide p/d/f -r .", []string{
			"mv p q; rm -r q/d; mkdir q/d", "true", "sleep 0.1; touch q/d/f", "test -e /p/d/f && ! cat /p/d/f",
		}},
		"new parent in an overlay": {"mkdir d; touch d/f", "-r . --hide d/f", []string{
			"true", "ls d", "rm -r d; mkdir -m 750 d; touch d/f d/other", "cat d/other && ! cat d/f && test $(stat -c %a d) = 750",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			if testbed.InGuest() && name != "protected link" && name != "new parent in an overlay" {
				t.Skip("is the same on every kernel")
			}
			eachKindOfSandbox(t, func(c *caller, start func(...string) *liveShell) {
				c.outside(test.before).exits(0)
				s := start(strings.Fields(test.options)...)
				for step := range slices.Chunk(test.steps, 2) {
					c.outside(step[0]).exits(0)
					s.until(step[1])
				}
				o, lapses := s.end()
				o.exits(0).check((len(lapses) > 0) == strings.HasPrefix(test.options, "-w"), "a lapse only in a writable share: %q", lapses)
			})
		})
	}
}

func TestCopiedShareInsideAWritableOneIsWritable(t *testing.T) {
	c := newCaller(t)
	c.mkdir("sub")
	c.setenv("LOCKRUN_HOME", c.mkdir(c.top+"/ramfs"))
	c.afterMounting("mount -t ramfs ramfs $LOCKRUN_HOME")
	const script = `"$1" box create b -w . --cow sub -C . && "$1" box exec b -- touch sub/x; status=$?; "$1" box rm -f b; exit $status`
	c.wrapper = append(c.wrapper, "sh", "-c", script, "sh")
	c.run().exits(0).says("a copy", "later edits")
	c.wantNoFile("sub/x")
}
