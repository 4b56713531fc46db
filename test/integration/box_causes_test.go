package integration

import (
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestBoxCommandIsToldWhatKilledIt(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	for _, verb := range [][]string{{"rollback"}, {"apply"}, {"stop"}, {"rm", "-f"}} {
		t.Run(verb[0], func(t *testing.T) {
			b, sleep := newCaller(t).newBox("--cow", "."), uniqueSleep()
			job := b.detach(sleep)
			callers := []*testbed.Process{
				b.begin("wait", job), b.begin("exec", shell(sleep, "--result", b.top+"/result")...), b.begin("sh", sleep),
			}
			awaitRunning(t, sleep, 3)
			b.do("wait", job, "-t", "0.2").exits(124) // the first wait has begun by then
			b.do(verb[0], verb[1:]...).exits(0)
			cause := "killed by lockrun box " + verb[0]
			for _, caller := range callers {
				b.wait(caller).exits(137).says(cause)
			}
			if r := b.readResult(b.top + "/result"); r.Reason != "signal" || r.Signal != 9 || !strings.Contains(r.Error, cause) {
				t.Errorf("the result is %+v", r)
			}
			if verb[0] != "rm" {
				b.do("wait", job).exits(137).says(cause)
			}
		})
	}
}

func TestBoxCommandIsToldOfTheTTL(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox("--ttl", "3")
	b.exec(uniqueSleep()).exits(137).says("--ttl")
}

func TestBoxJobSaysWhyItEnded(t *testing.T) {
	skipIfShort(t)
	b, sleep := newCaller(t).newBox(), uniqueSleep()
	b.do("wait", b.detach(sleep, "-t", "0.1")).exits(124).says("timed out")
	b.do("wait", b.detach("kill -9 $$")).exits(137).saysNothing()
	b.exec("kill -9 $PPID; " + sleep).exits(137).says("supervisor")
	job := b.detach(sleep)
	b.do("kill", job).exits(0)
	b.do("wait", job).exits(137).says("lockrun box kill")

	job = b.detach(sleep)
	caller := b.begin("exec", shell("printf 12345678; "+sleep, "--max-output", "8")...)
	caller.Await("1234")
	b.crash()
	b.wait(caller).exits(125).hasStdout("12345678").says("keeper")
	b.do("wait", job).exits(137).says("keeper died")
}

func TestJobLogOnAFullDiskSaysSo(t *testing.T) {
	needMounts(t)
	skipIfShort(t)
	c := newCaller(t)
	c.setenv("LOCKRUN_HOME", c.mkdir(c.top+"/small"))
	c.afterMounting("mount -t tmpfs -o size=1m small $LOCKRUN_HOME")
	o := c.finish(c.program(append(c.wrapper, "sh", "-c", `
		$LOCKRUN box create b > /dev/null || exit
		$LOCKRUN box exec b -d --max-output 100M -- head -c 3M /dev/zero > /dev/null
		$LOCKRUN box wait b 1 --result result
		$LOCKRUN box logs b 1 > /dev/null
		$LOCKRUN box rm -f b > /dev/null`)...)).exits(0).says("no space left")
	r := c.readResult("result")
	o.check(!strings.Contains(o.Stderr, "--max-output") && r.OutputTruncated && len(r.LimitsReached) == 0, "no blame on --max-output, in %+v", r)
}
