package integration

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func (b testBox) detach(script string, options ...string) (job string) {
	b.t.Helper()
	return strings.TrimSpace(b.exec(script, append(options, "--detach")...).exits(0).Stdout)
}

func (b testBox) wantJobs(want string) {
	b.t.Helper()
	var jobs []struct {
		ID, State string
		Result    *result
	}
	o := b.do("jobs", "--json")
	testbed.Must(b.t, json.Unmarshal([]byte(o.Stdout), &jobs))
	var got []string
	for _, job := range jobs {
		if got = append(got, job.ID, job.State); job.Result != nil {
			got = append(got, job.Result.Reason)
		}
	}
	o.check(strings.Join(got, " ") == want, "the jobs %q", want)
}

func TestBoxJob(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox()
	job := b.detach(`echo start; while read line; do echo "got $line"; done; echo end >&2; exit 4`)
	b.wantJobs("1 running")
	follower := b.begin("logs", job, "-f")
	follower.Await("start")
	b.do("wait", job, "-t", "0.1").exits(124).says("still running")
	b.do("send", job, "one").exits(0)
	follower.Await("got one")
	b.outside("echo two | $LOCKRUN box send " + b.name + " " + job + " --eof").exits(0)
	b.do("wait", job).exits(4)
	b.wait(follower).prints("start\ngot one\ngot two\n").hasInStderr("end\n")
	b.do("send", job, "late").isRefused("has ended")
	b.do("logs", "../..").isRefused("no job")
	b.do("exec", "-d", "--", "no-such-program").exits(127).hasStdout("").says("no-such-program")

	b.do("stop").exits(0)
	b.wantJobs("1 exited exit")
	b.do("logs", job).prints("start\ngot one\ngot two\n")
	b.execForResult("exit", "wait", job)
}

func TestBoxJobEnds(t *testing.T) {
	skipIfShort(t)
	b, sleep := newCaller(t).newBox(), uniqueSleep()
	killed := b.detach("setsid " + sleep + " & " + sleep)
	awaitRunning(t, sleep, 2)
	b.do("rm").isRefused("running", "-f")
	b.do("kill", killed).exits(0)
	wantRunning(t, sleep, 0)

	signalled := b.detach(sleep)
	b.do("kill", signalled, "TERM").exits(0)
	b.do("wait", signalled).exits(143)
	b.do("wait", b.detach(sleep, "-t", "0.5")).exits(124)

	waiter := b.begin("wait", b.detach(sleep))
	awaitRunning(t, sleep, 1)
	b.crash()
	b.wait(waiter).exits(137)
	b.do("start").exits(0)
	b.wantJobs("1 exited signal 2 exited signal 3 exited timeout 4 exited signal")
}

func TestBoxJobWithTerminal(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox()
	job := b.detach("test -t 0 && tr a-z A-Z", "--tty")
	b.do("send", job, "word", "--eof").exits(0)
	b.do("wait", job).exits(0)
	b.do("logs", job).prints("word\r\nWORD\r\n")
}

func TestBoxJobLogIsBounded(t *testing.T) {
	skipIfShort(t)
	b := newCaller(t).newBox()
	job := b.detach("seq 100000", "--max-output", "10k")
	o, r := b.execForResult("exit", "wait", job)
	o.check(r.OutputTruncated, "output_truncated")
	o = b.do("logs", job).says("truncated")
	o.check(len(o.Stdout) >= 5<<10 && len(o.Stdout) <= 10<<10 && strings.HasSuffix(o.Stdout, "99999\n100000\n"), "the last 5 to 10 KiB")
	b.outside("test $(cat " + b.inspect().Dir + "/jobs/*/log.* | wc -c) -lt 11000").exits(0)
}

func TestBoxPauseGoesUnseenByAShell(t *testing.T) {
	b := newCaller(t).newBox()
	const script = "set -m; sh -c 'touch ready; until [ -e go ]; do sleep 0.1; done; exit 5'; exit $?"
	b.do("exec", "--detach", "--tty", "--", "bash", "-c", script).prints("1\n")
	b.exec("until [ -e ready ]; do sleep 0.1; done").exits(0)
	for range 5 {
		b.do("pause").exits(0)
		b.do("resume").exits(0)
	}
	b.exec("touch go").exits(0)
	b.do("wait", "1").exits(5)
}
