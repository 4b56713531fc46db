package integration

import (
	"os"
	"strings"
	"testing"
)

// readers each read a line of 10,000 bytes from a terminal, and print 10000 only if all of it arrived.
func readers() map[string]string {
	long := strings.Repeat("x", 10_000)
	all := map[string]string{"wc -c": long, "python3 -q": "len('" + long + "')"}
	if !testing.Short() {
		all["bash --norc"] = "a=" + long + "; echo ${#a}"
		all["dash"] = all["bash --norc"]
		all["dd bs=1 of=/dev/null"] = long
		if _, err := os.Stat("/usr/bin/node"); err == nil {
			all["node"] = "'" + long + "'.length"
		}
	}
	return all
}

func (o outcome) hasInStdout(text string) outcome {
	o.t.Helper()
	return o.check(strings.Contains(o.Stdout, text), "%q in stdout", text)
}

func (b testBox) pipeToTerminal(input string, command ...string) outcome {
	b.t.Helper()
	cmd := b.lockrun(append([]string{"box", "exec", b.name, "-i", "--tty", "--"}, command...)...)
	cmd.Stdin = strings.NewReader(input)
	return b.finish(cmd)
}

func TestBoxTerminalTakesPipedInputWhole(t *testing.T) {
	b := newCaller(t).newBox()
	for command, line := range readers() {
		b.pipeToTerminal(line, strings.Fields(command)...).exits(0).hasInStdout("10000")
	}
	if testing.Short() {
		return
	}
	b.pipeToTerminal("6*7\n", "python3", "-q").exits(0).hasInStdout("42")
	b.pipeToTerminal("import time\nfor i in 1,2:\n time.sleep(0.4); print(i*21)\n", "python3", "-q").exits(0).hasInStdout("42")
	b.pipeToTerminal("a\n", "sh", "-c", "cat; cat; echo end").prints("a\r\na\r\nend\r\n")
	b.pipeToTerminal(strings.Repeat("x", 10_000), "sh", "-c", "sleep 0.1; stty raw; head -c 10000 | tr -cd x | wc -c").exits(0).hasInStdout("10000")
	b.pipeToTerminal(readers()["python3 -q"], "sh", "-c", "sleep 0.7; exec python3 -q").exits(0).hasInStdout("10000")
	b.exec("cat; echo end", "--tty").prints("end\r\n")
}

func TestBoxJobWithTerminalTakesInputWhole(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox()
	for command, line := range readers() {
		job := b.detach("exec "+command, "--tty")
		for _, part := range []string{line[:3000], line[3000:6000], line[6000:]} {
			b.outside("$LOCKRUN box send " + b.name + " " + job + " < " + b.write("part", part)).exits(0)
		}
		b.do("send", job, "--eof").exits(0)
		if command == "dash" { // it runs a line that has no end, and then reads on
			b.do("send", job, "--eof")
		}
		b.do("wait", job).exits(0)
		b.do("logs", job).hasInStdout("10000")
	}

	// As after a Ctrl-D, the input goes on.
	job := b.detach("wc -l; wc -w", "--tty")
	b.do("send", job, "a b c", "--eof").exits(0)
	b.do("send", job, "d e", "--eof").exits(0)
	b.do("logs", job, "-f").hasInStdout("1\r\n").hasInStdout("2\r\n")
}

// irb's line editor does this before each prompt.
func TestBoxTerminalAnswersACursorQueryOnceInputHasEnded(t *testing.T) {
	skipIfShort(t)
	const ask = `stty raw; printf '\033[6n'; read -r -d R answer; [[ $answer == *'[1;1' ]]`
	newCaller(t).newBox().pipeToTerminal("a\n", "bash", "-c", ask).exits(0)
}
