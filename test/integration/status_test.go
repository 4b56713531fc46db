package integration

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestExitStatus(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		script, reason string
		code, signal   int
	}{
		{"true", "exit", 0, 0},
		{"exit 3", "exit", 3, 0},
		{"exit 124", "exit", 124, 0},
		{"exit 137", "exit", 137, 0},
		{"kill -9 $$", "signal", 137, 9},
		{"kill -TERM $$", "signal", 143, 15},
		{"kill -SEGV $$", "signal", 139, 11},
	} {
		t.Run(test.script, func(t *testing.T) {
			o, r := newCaller(t).runForResult(test.reason, shell(test.script)...)
			o.exits(test.code).saysNothing().check(r.Signal == test.signal && r.Error == "", "signal %d and no error in %+v", test.signal, r)
		})
	}
}

func TestProgramThatCannotRun(t *testing.T) {
	c := newCaller(t)
	c.write("plain", "echo hello\n")
	c.mkdir("directory")
	c.writeProgram("garbage", "\x00\x01")
	c.writeProgram("orphan", "#!/no/such/interpreter\n")
	unshared := c.writeProgram(c.home+"/elsewhere/tool", "#!/bin/sh\necho ran\n")
	c.writeProgram("borrower", "#!"+unshared+"\n")
	for _, test := range []struct {
		program string
		code    int
		words   []string
	}{
		{"no-such-program", 127, []string{"no-such-program", "not found"}},
		{"./missing", 127, []string{"./missing", "not found"}},
		{"", 127, []string{"not found"}},
		{"./orphan", 127, []string{"interpreter", "/no/such/interpreter"}},
		{unshared, 127, []string{unshared, "outside the shared paths", "-r"}},
		{"./borrower", 127, []string{unshared, "outside the shared paths"}},
		{"./plain", 126, []string{"./plain", "permission denied"}},
		{"./directory", 126, []string{"./directory", "is a directory"}},
		{"./garbage", 126, []string{"./garbage", "#!"}},
	} {
		o, r := c.runForResult("setup", "--", test.program)
		o.exits(test.code).says(test.words...).check(r.Error != "", "an error in the result")
	}
	c.run("-r", unshared, "--", unshared).prints("ran\n")
}

func TestHintForArgumentOutsideTheSharedPaths(t *testing.T) {
	c := newCaller(t)
	notes := c.write(c.home+"/notes", "text")
	c.run("--", "cat", notes).exits(1).says(notes, "-r")
	c.run("--", "cat", "no-such-file").exits(1).saysNothing()
	c.run("--", "echo", notes).prints(notes + "\n").saysNothing()
}

func TestResultHasEveryField(t *testing.T) {
	c := newCaller(t)
	o, r := c.runForResult("exit", c.probe(nil, "use", "32", "1")...)
	var fields map[string]json.RawMessage
	testbed.Must(t, json.Unmarshal([]byte(testbed.ReadFile(t, c.top+"/result.json")), &fields))
	names := []string{
		"applied", "changes", "cpu_ms", "degraded", "enforced", "error", "exit_code", "limits_reached", "output_truncated", "peak_memory_bytes",
		"reason", "refused", "signal", "version", "wall_ms",
	}
	o.check(slices.Equal(slices.Sorted(maps.Keys(fields)), names), "the fields %q, not %s", names, fields)
	for name, want := range map[string]string{"version": "1", "signal": "null", "error": "null", "changes": "[]", "output_truncated": "false"} {
		o.check(string(fields[name]) == want, "%s to be %s, not %s", name, want, fields[name])
	}
	o.check(r.Degraded != nil && r.WallMillis >= 1000 && r.CPUMillis > 0 && r.PeakMemoryBytes >= 32<<20, "true measurements, not %+v", r)
	o.check(r.Enforced.Isolation == "namespaces" && r.Enforced.Seccomp && r.Enforced.LandlockABI == landlockABI(),
		"namespaces, seccomp and Landlock ABI %d, not %+v", landlockABI(), r.Enforced)
}

func TestResultOfFailedSetUp(t *testing.T) {
	c := newCaller(t)
	for _, options := range [][]string{{"--bogus"}, {"-m", "lots"}, {"-r", "missing"}, {"--policy", "missing"}, {"--seccomp", "missing"}} {
		o, r := c.runForResult("setup", shell("true", options...)...)
		o.isRefused(r.Error).check(strings.Contains(r.Error, options[len(options)-1]) && !r.Enforced.Seccomp, "the cause, and no claim, in %+v", r)
	}
}

func TestCommandCannotForgeOrRedirectTheResult(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"link":             `rm out/result.json; ln -s "$HOME/precious" out/result.json`,
		"another file":     `rm out/result.json; echo '{"reason": "forged"}' > out/result.json`,
		"longer content":   `seq 1000 > out/result.json`,
		"fifo":             `rm out/result.json; mkfifo out/result.json`,
		"removed":          `rm out/result.json`,
		"directory":        `rm out/result.json; mkdir out/result.json`,
		"unreadable":       `chmod 0 out/result.json`,
		"parent removed":   `rm -r out`,
		"parent is locked": `chmod 0 out`,
		"parent renamed":   `mv out old; mkdir out; echo '{"reason": "forged"}' > out/result.json`,
		"parent is a link": `mkdir fake; echo '{"reason": "forged"}' > fake/result.json; mv out old && ln -s fake out`,
		"parent is closed": `rm out/result.json; echo '{"reason": "forged"}' > out/result.json; chmod 555 out`,
	} {
		t.Run(name, func(t *testing.T) {
			c := newCaller(t)
			c.write(c.home+"/precious", "untouched")
			c.mkdir("out")
			o := c.inside(script+"; exit 7", "-w", ".", "--result", "out/result.json").exits(7)
			t.Cleanup(func() { _ = os.Chmod(c.path("out"), 0o755) })
			r := c.readResult("out/result.json")
			o.check(r.Reason == "exit" && r.ExitCode == 7, "the true result, not %+v", r)
			c.wantFile(c.home+"/precious", "untouched")
		})
	}
}

func TestResultPathIsCheckedBeforeTheRun(t *testing.T) {
	c := newCaller(t)
	testbed.Must(t, os.Symlink(c.write("precious", "untouched"), c.path("link")))
	c.inside("echo ran", "--result", "link").isRefused("link")
	c.inside("echo ran", "--result", "missing/result.json").isRefused("missing/result.json")
	c.wantFile("precious", "untouched")
}

func TestResultToDescriptor(t *testing.T) {
	c := newCaller(t)
	o := c.outside(`$LOCKRUN --result /dev/fd/3 -- sh -c 'echo forged >&3; exit 5' 3>&1 | cat > result.json`)
	o.check(c.readResult("result.json").ExitCode == 5, "status 5 in the result")
}

func TestMessagesToDescriptor(t *testing.T) {
	c := newCaller(t)
	c.outside(`LOCKRUN_MESSAGE_FD=3 $LOCKRUN --max-output 1k -- sh -c '{ echo forged >&3; } 2>&-; echo own >&2; seq 9999' 3>said 2>stderr`).exits(0)
	c.wantFile("stderr", "own\n")
	if said := testbed.ReadFile(t, c.path("said")); !strings.Contains(said, "lockrun: output truncated") || strings.Contains(said, "forged") {
		t.Errorf("the descriptor got %q, want only lockrun's lines", said)
	}
	for _, value := range []string{"9", "-1", "three", "0"} {
		c.outside("LOCKRUN_MESSAGE_FD=" + value + " $LOCKRUN -- echo ran </dev/null").isRefused("LOCKRUN_MESSAGE_FD=" + value)
	}
}
