package testbed

import (
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"
)

// Kills returns how often a TestKilled test is to kill lockrun: what make soak sets in
// LOCKRUN_TEST_KILLS, or else usual, and an eighth of that with -short.
func Kills(usual int) int {
	if count, err := strconv.Atoi(os.Getenv("LOCKRUN_TEST_KILLS")); err == nil {
		return count
	}
	if testing.Short() {
		return max(usual/8, 1)
	}
	return usual
}

// Killer kills commands at seeded moments. It learns how long they take, so that on any machine
// most kills land while the command is at work.
type Killer struct {
	// Landed counts the commands that had not ended when they were killed.
	Landed int

	t      testing.TB
	random *rand.Rand
	span   time.Duration
}

// NewKiller takes a first guess at how long a command takes, and logs the count when the test ends.
func NewKiller(t testing.TB, span time.Duration) *Killer {
	k := &Killer{t: t, random: rand.New(rand.NewPCG(1, 2)), span: span}
	t.Cleanup(func() { t.Logf("%d kills landed", k.Landed) })
	return k
}

// Kill starts a command and kills it. Every process that the command starts holds its output, and
// the function returned waits until none is left, and gives that output.
func (k *Killer) Kill(cmd *exec.Cmd) (awaitAllGone func() string) {
	k.t.Helper()
	reader, writer, err := os.Pipe()
	Must(k.t, err)
	cmd.Stdout, cmd.Stderr = writer, writer
	Must(k.t, cmd.Start())
	Must(k.t, writer.Close())
	time.Sleep(time.Duration(k.random.Float64() * float64(k.span)))
	Must(k.t, cmd.Process.Kill())
	if _ = cmd.Wait(); cmd.ProcessState.Exited() {
		k.span -= k.span / 8
	} else {
		k.Landed++
		k.span = min(k.span+k.span/64, 10*time.Second)
	}
	return func() string {
		k.t.Helper()
		defer reader.Close()
		Must(k.t, reader.SetDeadline(time.Now().Add(Patience)))
		output, err := io.ReadAll(reader)
		if err != nil {
			k.t.Fatalf("a process of %q is left: %v", cmd.Args, err)
		}
		return string(output)
	}
}
