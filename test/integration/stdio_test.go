package integration

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestBytesPassUnchanged(t *testing.T) {
	c := newCaller(t)
	o := c.inside(`printf '\377\0'; printf '\376\r\n' >&2`).prints("\xff\x00")
	o.check(o.Stderr == "\xfe\r\n" || lacksNamespaces() && strings.HasSuffix(o.Stderr, "\n\xfe\r\n"), "the exact bytes on stderr")

	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, args := range [][]string{{"--", "cat"}, {"--max-output", "1M", "--", "cat"}} {
		cmd := c.lockrun(args...)
		cmd.Stdin = strings.NewReader(string(data))
		c.finish(cmd).prints(string(data))
	}
}

func TestLargeProgramOnStdin(t *testing.T) {
	c := newCaller(t)
	cmd := c.lockrun("--", "python3", "-")
	cmd.Stdin = strings.NewReader("print(len('" + strings.Repeat("x", 200_000) + "'))")
	c.finish(cmd).prints("200000\n")
}

// Each script must do the same with and without the sandbox, which $RUN stands for. Its files lie
// outside the shared paths.
func TestRedirections(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ script, want string }{
		"pipeline":            {`echo a | $RUN tr a b | $RUN tr b c`, "c\n"},
		"pipes by name":       {`echo a | $RUN sh -c 'cat /dev/stdin > /dev/stdout; echo b > /dev/stderr' 2>&1 | cat`, "a\nb\n"},
		"files":               {`echo a > ~/in; $RUN cat < ~/in > ~/out; cat ~/out`, "a\n"},
		"files by name":       {`echo a > ~/in; $RUN sh -c 'cat /dev/stdin > /dev/stdout' < ~/in > ~/out; cat ~/out`, "a\n"},
		"private files":       {`umask 077; echo a > ~/in; $RUN sh -c 'cat /dev/stdin > /dev/stdout' < ~/in > ~/out; cat ~/out; stat -c %a ~/in ~/out`, "a\n600\n600\n"},
		"appending":           {`echo a > ~/out; $RUN echo b >> ~/out; cat ~/out`, "a\nb\n"},
		"shared offset":       {`{ echo a; $RUN echo b; echo c; } > ~/out; cat ~/out`, "a\nb\nc\n"},
		"merged in order":     {`$RUN sh -c 'for i in 1 2 3; do echo o$i; echo e$i >&2; done' > ~/out 2>&1; cat ~/out`, "o1\ne1\no2\ne2\no3\ne3\n"},
		"separate files":      {`$RUN sh -c 'echo o; echo e >&2' > ~/out 2> ~/err; cat ~/err ~/out`, "e\no\n"},
		"unread input":        {`seq 3 > ~/in; { read a; $RUN sh -c 'read b; echo $b'; cat; } < ~/in`, "2\n3\n"},
		"unread private":      {`umask 077; seq 100000 > ~/in; { read a; $RUN sh -c 'read b; echo $b'; head -n 1; } < ~/in`, "2\n3\n"},
		"file in /proc":       {`$RUN grep -ac PATH= < /proc/$$/environ`, "1\n"},
		"here string":         {`$RUN cat /dev/stdin <<< a`, "a\n"},
		"named pipe":          {`mkfifo -m 600 ~/fifo; echo a > ~/fifo & $RUN cat < ~/fifo; stat -c %a:%u ~/fifo | grep -c 600:$UID`, "a\n1\n"},
		"null":                {`$RUN sh -c 'cat /dev/stdin; echo a > /dev/stdout' < /dev/null > /dev/null; echo $?`, "0\n"},
		"closed streams":      {`$RUN true <&- >&- 2>&-; echo $?`, "0\n"},
		"closed reader":       {`env --default-signal $RUN yes | head -n 1; echo ${PIPESTATUS[0]}`, "y\n141\n"},
		"full device":         {`$RUN head -c 1 /dev/zero > /dev/full; echo $?`, "1\n"},
		"write-only as input": {`umask 077; $RUN sh -c 'cat; echo done' 0> ~/in`, "done\n"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCaller(t)
			c.outside(`RUN=; ` + test.script + "; rm -f ~/{in,out,err,fifo}").prints(test.want)
			c.outside(`RUN="$LOCKRUN ` + isolation() + ` --"; ` + test.script).prints(test.want).saysNothing()
		})
	}
}

func TestClosedReaderUnderMaxOutput(t *testing.T) {
	c := newCaller(t)
	c.outside(`env --default-signal $LOCKRUN --max-output 1G -- yes | head -n 1; echo ${PIPESTATUS[0]}`).prints("y\n141\n")
}

func TestLostOutputIsReported(t *testing.T) {
	newCaller(t).outside(`$LOCKRUN --max-output 1K -- echo text > /dev/full`).isRefused("stdout", "no space")
}
