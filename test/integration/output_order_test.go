package integration

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"
)

const threeLines = "echo a; echo b >&2; echo c"

func TestMaxOutputKeepsMergedStreamsInOrder(t *testing.T) {
	skipIfShort(t)
	eachWayToRun(t, func(c *caller, run string) {
		command := run + " --max-output 1M -- sh -c '" + threeLines + "'"
		c.outside("LOCKRUN_MESSAGE_FD=3 " + command + " 3> /dev/null 2>&1").prints("a\nb\nc\n")
		c.outside("LOCKRUN_MESSAGE_FD=3 " + command + " 3> /dev/null > ~/out 2>&1; cat ~/out").prints("a\nb\nc\n")
		term := c.atPrompt()
		term.Type(command + " < /dev/null\n")
		term.Expect("a\r\nb\r\nc\r\n")

		c.outside(run + ` --max-output 8 -- sh -c 'printf a; printf €€€€ >&2; printf bc' 2>&1 | grep -av degraded`).
			prints("a€bclockrun: output truncated to 8: cut 9 bytes from the middle of stdout and stderr together; keep more with --max-output\n")
	})
}

func TestBoxCommandsKeepTheirOrderUnderTheBoxsCap(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox("--max-output", "1M")
	b.outside("$LOCKRUN box exec " + b.name + " -- sh -c '" + threeLines + "' 2>&1").prints("a\nb\nc\n")
	b.outside("$LOCKRUN box sh " + b.name + " '" + threeLines + "' 2>&1").prints("a\nb\nc\n")
}

func TestBoxJobLogKeepsTheOrderOfLines(t *testing.T) {
	b := newCaller(t).newBox()
	job := b.detach(threeLines)
	b.outside("$LOCKRUN box logs -f " + b.name + " " + job + " 2>&1").prints("a\nb\nc\n")
	b.do("logs", job).prints("a\nc\n").hasInStderr("b\n")
}

func TestBoxJobLogSplitsNoCharacter(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox()
	for size := 20; size < 26; size += 2 {
		job := b.detach("printf "+strings.Repeat("€", 40), "--max-output", fmt.Sprint(size))
		b.do("wait", job).exits(0)
		o := b.do("logs", job).says("--max-output")
		o.check(utf8.ValidString(o.Stdout) && len(o.Stdout) >= size/2-2, "whole characters")
	}
}
