package integration

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image/png"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

type cell struct {
	Stdout, Stderr, Output string
	Results                []map[string]string
	Error                  struct{ Name, Value, Traceback string }
	ExitCode               int `json:"exit_code"`
	Reason                 string
	OutputTruncated        bool `json:"output_truncated"`
	VariablesLost          bool `json:"variables_lost"`
}

// cell runs code with --json, and checks the exit status and the error's name.
func (b testBox) cell(status int, errorName, source string, options ...string) (c cell) {
	b.t.Helper()
	o := b.do("code", append(options, "--json", source)...).exits(status)
	testbed.Must(b.t, json.Unmarshal([]byte(o.Stdout), &c))
	o.check(c.ExitCode == status && c.Error.Name == errorName, "the same status in the object, and the error %q", errorName)
	return c
}

func (b testBox) want(ok bool, what string, got cell) {
	b.t.Helper()
	if !ok {
		b.t.Errorf("want %s, got %.1500s", what, fmt.Sprintf("%+v", got))
	}
}

// newPlainPythonBox has the system's Python, which finds none of its packages.
func (c *caller) newPlainPythonBox(options ...string) testBox {
	c.t.Helper()
	needPrograms(c.t, "/usr/bin/python3")
	c.write(c.top+"/python/IPython.py", "raise ImportError")
	return c.newBox(append(options, "-r", c.top+"/python", "-e", "PYTHONPATH="+c.top+"/python")...)
}

// eachNotebook runs a test in a box that has pandas and matplotlib, with IPython and without.
func eachNotebook(t *testing.T, test func(b testBox, hasIPython bool)) {
	skipIfShort(t)
	t.Parallel()
	prefix, err := filepath.EvalSymlinks("../../build/tools/notebook")
	if err != nil {
		t.Skip("build/tools/notebook is missing; run scripts/setup test")
	}
	prefix, _ = filepath.Abs(prefix)
	options := []string{"-r", prefix, "-e", "PATH=" + prefix + "/bin:" + systemPath}
	t.Run("IPython", func(t *testing.T) { test(newCaller(t).newBox(slices.Clone(options)...), true) })
	t.Run("plain", func(t *testing.T) { test(newCaller(t).newPlainPythonBox(slices.Clone(options)...), false) })
}

func TestBoxCodeAsInANotebook(t *testing.T) {
	eachNotebook(t, func(b testBox, hasIPython bool) {
		b.exec("echo 'raise SystemExit' > json.py; echo 'n = 2' > mine.py").exits(0)
		b.do("code", "import mine, sys\nx = 40\nprint('hi')\nx + mine.n").prints("hi\n42\n").saysNothing()
		b.do("code", "display('a', 1); print('b'); _;").prints("'a'\n1\nb\n")
		b.do("code", "import asyncio\nawait asyncio.sleep(0, x)").prints("40\n")
		b.do("code", "def fail(): 1 / 0\nfail()").exits(1).hasStdout("").hasInStderr("def fail(): 1 / 0").hasInStderr("ZeroDivisionError")
		got := b.cell(1, "ZeroDivisionError", "print('before'); fail()")
		b.want(got.Error.Value == "division by zero" && strings.Count(got.Error.Traceback, "File ") == 2 && got.Output == "before\n",
			"a traceback of the cells' frames alone", got)
		b.cell(1, "SyntaxError", "x = 0\ndef (")
		b.cell(3, "SystemExit", "exit(3)")
		b.cell(0, "", "sys.stdout.close(); sys.exit()")
		b.cell(1, "EOFError", "input()")

		got = b.cell(0, "", `import ctypes, os; os.system("echo shell"); print("err", file=sys.stderr); ctypes.CDLL(None).printf(b"C\n");`)
		b.want(got.Stdout == "shell\nC\n" && got.Stderr == "err\n" && got.Output == "shell\nerr\nC\n", "every kind of output, in order", got)
		b.do("code", "import multiprocessing as m\ndef double(n): return 2 * n\nwith m.get_context('fork').Pool(2) as p: r = p.map(double, [1, 2])\nr").prints("[2, 4]\n")
		b.do("code", "os.fork() and os.wait();").prints("")

		for _, source := range []string{"while True: pass", "await asyncio.sleep(60)"} {
			got = b.cell(124, "TimeoutError", source, "-t", "200ms")
			b.want(got.Reason == "timeout" && !got.VariablesLost && got.Stderr == "", "a timeout that keeps the variables", got)
		}
		b.do("code", "x").prints("40\n")
		if hasIPython {
			b.do("code", "%matplotlib inline\n!echo {x}").prints("40\n")
		}

		got = b.cell(0, "", `import pandas, matplotlib.pyplot as plt
display(pandas.DataFrame({"price": [7]}))
plt.plot([1, 2]); plt.show()
plt.figure(figsize=(2, 1)).gca().plot([2, 1])
plt.gcf()`)
		if b.want(len(got.Results) == 3, "a table and two charts", got); len(got.Results) == 3 {
			b.want(strings.Contains(got.Results[0]["text/html"], "<th>price</th>") && strings.Contains(got.Results[0]["text/plain"], "price"), "HTML and text", got)
			b.want(imageWidth(b.t, got.Results[1]) > 2*imageWidth(b.t, got.Results[2]), "the large chart first", got)
		}
		got = b.cell(0, "", "import matplotlib; matplotlib.use('Agg'); plt.bar([1], [2]);")
		b.want(len(got.Results) == 1 && imageWidth(b.t, got.Results[0]) > 0, "the chart that was left open", got)
		got = b.cell(0, "", "class Odd:\n def _repr_html_(self): raise OSError('no HTML')\n def _repr_json_(self): return {'a': 1}\nOdd()")
		b.want(len(got.Results) == 1 && got.Results[0]["application/json"] == `{"a": 1}` && strings.Contains(got.Stderr, "no HTML"), "the forms that work", got)
	})
}

func imageWidth(t *testing.T, shown map[string]string) int {
	t.Helper()
	data, err := base64.StdEncoding.DecodeString(shown["image/png"])
	testbed.Must(t, err)
	image, err := png.Decode(bytes.NewReader(data))
	testbed.Must(t, err)
	return image.Bounds().Dx()
}

func TestBoxCodeIsConfinedUnderEachIsolation(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	read := fmt.Sprintf("print(open(%q).read())", c.write(c.home+"/private", "secret"))
	c.finish(c.program("/usr/bin/python3", "-c", read)).prints("secret\n")
	for _, isolation := range eachIsolation() {
		b := c.newPlainPythonBox(isolation, "-m", "100M")
		b.do("code", "x = 1; "+read).exits(1).hasStdout("")
		b.cell(124, "TimeoutError", "import time; time.sleep(60)", "-t", "100ms")
		b.do("code", "x").prints("1\n")

		got := b.cell(137, "MemoryError", "hog = [b'x' * (1 << 20) for _ in range(400)]; time.sleep(10)")
		b.want(got.Reason == "oom" && got.VariablesLost && strings.Contains(got.Error.Value, "variables are gone"), "to be told of the loss", got)
		got = b.cell(1, "NameError", "x")
		b.want(!got.VariablesLost, "to be told only once", got)
	}
}

func TestBoxCodeInterruptsOnlyTheCell(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newPlainPythonBox()
	b.do("code", "import os, subprocess, time; server = subprocess.Popen(['sleep', '60'])").prints("")
	const stubborn = `child = subprocess.Popen("trap '' INT; echo started; sleep 60", shell=True); time.sleep(60)`
	for _, signal := range []unix.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGKILL} {
		process := b.begin("code", stubborn)
		process.Await("started")
		process.Signal(signal)
		if o := b.wait(process); signal != unix.SIGKILL {
			o.exits(128 + int(signal)).hasInStderr("KeyboardInterrupt")
		}
		b.do("code", "server.poll(), child.wait()").prints("(None, -9)\n")
	}
	sleep := uniqueSleep()
	captured := b.begin("code", "--json", fmt.Sprintf("subprocess.run(%q.split())", sleep))
	awaitRunning(t, sleep, 1)
	captured.Signal(unix.SIGTERM)
	o := b.wait(captured).exits(143)
	o.check(strings.Contains(o.Stdout, `"name": "KeyboardInterrupt"`), "the object of an interrupted cell")
	wantRunning(t, sleep, 0)
	b.outside("$LOCKRUN box code " + b.name + " 'while True: print(1)' | head -n 1").prints("1\n")
	b.cell(124, "TimeoutError", "os.system('sleep 60'); time.sleep(60)", "-t", "100ms")
	b.do("code", "server.poll() is None").prints("True\n")
}

func TestBoxCodeKillsACellThatIgnoresTheInterrupt(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newPlainPythonBox()
	got := b.cell(124, "TimeoutError", "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); display(1); time.sleep(60)", "-t", "500ms")
	b.want(got.VariablesLost && len(got.Results) == 1, "the loss, and what was shown before it", got)
	b.do("code", "1").prints("1\n").saysNothing()
}

func TestBoxCodeSaysWhenVariablesAreGone(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newPlainPythonBox()
	b.do("code", "x = 1").prints("").saysNothing()
	b.do("snapshot", "tag").exits(0)
	b.do("code", "x").prints("1\n")
	for _, lose := range []func(){
		func() { b.do("rollback", "tag").exits(0) },
		func() { b.do("stop").exits(0); b.do("code", "x").isRefused("stopped"); b.do("start").exits(0) },
		func() {
			pid := strings.TrimSpace(b.do("code", "import os; os.getpid()").Stdout)
			b.exec("kill -9 " + pid + "; while kill -0 " + pid + " 2>/dev/null; do sleep 0.01; done").exits(0)
		},
	} {
		lose()
		b.do("code", "'x' in dir()").prints("False\n").says("variables are gone")
		b.do("code", "x = 1").saysNothing()
	}
	got := b.cell(1, "InterpreterExit", "import os; os._exit(0)")
	b.want(got.VariablesLost, "the loss", got)

	hung := b.begin("code", "x = 1; print('started')\nwhile True: pass")
	hung.Await("started")
	b.do("code", "--restart", "'x' in dir()").prints("False\n").saysNothing()
	b.wait(hung).exits(137).hasInStderr("--restart").hasInStderr("variables are gone")
}

func TestBoxCodeTakesCallersInTurn(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newPlainPythonBox()
	var callers []*testbed.Process
	for i := range 6 {
		callers = append(callers, b.begin("code", fmt.Sprintf("import time; mine = %d; time.sleep(0.02); n = globals().get('n', 0) + 1; mine", i)))
	}
	for i, process := range callers {
		b.wait(process).prints(fmt.Sprintln(i))
	}
	b.do("code", "n").prints("6\n")
}

func TestBoxCodeBoundsWhatComesBack(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newPlainPythonBox()
	got := b.cell(0, "", "print('<' + 'x' * 99999 + '>', end=''); 'y' * 99999", "--max-output", "10")
	b.want(got.OutputTruncated && got.Stdout == "<xxxxxxxx>" && got.Results[0]["text/plain"] == "'yyyyyyyy'", "heads and tails", got)
	b.do("code", "--max-output", "4", "'y' * 99").prints("'y'\n").says("truncated")
	got = b.cell(0, "", "for i in range(1100): display(i)")
	b.want(got.OutputTruncated && len(got.Results) == 1000, "the first 1000 results", got)
	got = b.cell(0, "", "display({'text/html': 'x' * (9 << 20)}, raw=True); 1")
	b.want(got.OutputTruncated && len(got.Results) == 1, "only the small result", got)
	b.outside("head -c 9M /dev/zero | $LOCKRUN box code " + b.name).isRefused("larger than the limit")
}

func TestBoxCodeSurvivesGarbageFromTheInterpreter(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newPlainPythonBox()
	got := b.cell(0, "", `import os
reporter = display.__globals__["reporter"]
os.write(reporter.fd, bytes(range(256)) * 40000)
for report in ["result [", "result null", 'result {"a": 1}', "result " + "[" * 99999, "exception 7", "done 999", "done -1", "what"]:
    os.write(reporter.fd, f"\n{reporter.cell_id} {report}\n".encode())
"fine"`)
	b.want(len(got.Results) == 1 && got.Results[0]["text/plain"] == "'fine'", "only the true result", got)
	o := b.do("code", "--json", `print("\x1b[2J\x9b"); raise OSError("\x1b[2J\udc80")`).exits(1)
	o.check(!strings.ContainsAny(o.Stdout, "\x1b\u009b") && json.Valid([]byte(o.Stdout)), "JSON without control characters")
	b.outside(`printf '"\377"' | $LOCKRUN box code ` + b.name).exits(1).hasInStderr("UnicodeDecodeError")
	got = b.cell(1, "InterpreterExit", "os.closerange(3, 100)")
	b.want(got.VariablesLost, "the loss", got)
	b.do("code", "1").prints("1\n")
}

func TestBoxCodeOnAnImage(t *testing.T) {
	skipIfShort(t)
	needPrograms(t, "/usr/bin/python3")
	c := newCaller(t)
	c.importImage("{}")
	b := c.newBox("--image", "app")
	b.do("code", "1").isRefused("has no python3")
	b.exec(`mkdir -p /usr/bin; printf '#!/bin/sh\necho broken >&2; exit 9' > /usr/bin/python3; chmod +x /usr/bin/python3`).exits(0)
	b.do("code", "1").isRefused("status 9", "broken")

	b.exec("rm /usr/bin/python3").exits(0)
	c.outside(`set -o pipefail; library=/usr/lib/$(basename "$(readlink -f /usr/bin/python3)")
		tar -ch --hard-dereference /usr/bin/python3 $(ldd /usr/bin/python3 | grep -o '/[^ ]*') $library/{*.py,collections,encodings,importlib,json,re} 2>/dev/null |
		$LOCKRUN box exec -i ` + b.name + ` -- tar -xo -C /`).exits(0)
	b.do("code", "x = 6").prints("")
	b.do("code", "x * 7").prints("42\n")
}

func TestBoxCodeLeavesTheBoxIdle(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	idle := c.newPlainPythonBox("--idle-timeout", "2")
	keeper := idle.inspect().Pid
	idle.do("code", "1").prints("1\n")

	b := c.newPlainPythonBox()
	busy := b.begin("code", "import time; print('started'); time.sleep(60)")
	busy.Await("started")
	b.do("rm").isRefused("commands running")
	b.do("pause").exits(0)
	b.do("code", "1").isRefused("paused")
	b.do("resume").exits(0)
	busy.Signal(unix.SIGINT)
	b.wait(busy).exits(130)
	b.do("rm").exits(0)
	awaitKeeperGone(t, keeper)
}

func TestBoxCodeOutlivesItsStreamsAndAStalledCaller(t *testing.T) {
	skipInGuest(t)
	b := newCaller(t).newBox()
	b.do("code", "import os, sys; x = 1; os.close(1); del sys.stderr").prints("")
	b.do("code", "print(x); print(2, file=sys.stderr)").exits(0).hasStdout("1\n").hasInStderr("2\n")

	stalled := b.lockrun("box", "code", b.name, `open("began", "w"); print("x" * 150_000)`)
	unread, err := stalled.StdoutPipe()
	testbed.Must(t, err)
	testbed.Must(t, stalled.Start())
	b.exec("until test -e began; do sleep 0.01; done").prints("")
	b.do("code", "--restart", "6 * 7").prints("42\n")
	_, _ = unread.Close(), stalled.Wait()
}
