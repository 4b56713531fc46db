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

// Kills returns how many times a TestKilled test should kill lockrun. That is LOCKRUN_TEST_KILLS if it
// is set, as by make soak. Otherwise it is usual, or an eighth of usual with -short.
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
// most signals arrive while the command is still running.
type Killer struct {
	// Landed counts the commands that had not ended when they were killed.
	Landed int

	t        testing.TB
	random   *rand.Rand
	maxDelay time.Duration
}

// NewKiller takes an estimate of how long a command runs, and logs the number of kills when the test ends.
func NewKiller(t testing.TB, estimate time.Duration) *Killer {
	k := &Killer{t: t, random: rand.New(rand.NewPCG(1, 2)), maxDelay: estimate}
	t.Cleanup(func() { t.Logf("%d kills landed", k.Landed) })
	return k
}

// Kill starts a command and kills it. The function returned reads the command's output to its end. Every
// descendant inherits that pipe, so the function returns only when all of them are gone.
func (k *Killer) Kill(cmd *exec.Cmd) (awaitAllGone func() string) {
	k.t.Helper()
	reader, writer, err := os.Pipe()
	Must(k.t, err)
	cmd.Stdout, cmd.Stderr = writer, writer
	Must(k.t, cmd.Start())
	Must(k.t, writer.Close())
	time.Sleep(time.Duration(k.random.Float64() * float64(k.maxDelay)))
	Must(k.t, cmd.Process.Kill())
	if _ = cmd.Wait(); cmd.ProcessState.Exited() {
		k.maxDelay -= k.maxDelay / 8
	} else {
		k.Landed++
		k.maxDelay = min(k.maxDelay+k.maxDelay/64, 10*time.Second)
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
