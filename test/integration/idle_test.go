package integration

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockrun/lockrun/internal/sys/textfile"
	"github.com/lockrun/lockrun/test/testbed"
)

const sleepers = "for i in $(seq 20); do sleep 600 & done"

// countersOf adds up a counter in a file of each of a process's threads.
func countersOf(pid int, file, key string) (total int) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/%s", pid, file))
	for _, path := range paths {
		_, rest, _ := strings.Cut(textfile.Kernel(path), "\n"+key+":")
		count, _ := strconv.Atoi(append(strings.Fields(rest), "")[0])
		total += count
	}
	return total
}

// awaitQuiet waits for half a second in which a counter rises by no more than the given amount.
func awaitQuiet(t *testing.T, pid int, file, key string, most int) {
	t.Helper()
	testbed.WaitFor(t, fmt.Sprintf("%s to rise by at most %d", key, most), func() bool {
		before := countersOf(pid, file, key)
		time.Sleep(500 * time.Millisecond)
		return before > 0 && countersOf(pid, file, key)-before <= most
	})
}

// Measuring 20 processes takes over 60 reads, and waiting for them one read in 20 ms at most.
func awaitNoSamples(t *testing.T, pid int) { awaitQuiet(t, pid, "io", "syscr", 30) }

func TestIdleBoxIsNotSampled(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	probe := c.probePath()
	b := c.newBox("-m", "64M", "-r", probe, "-w", ".")
	c.outside("mkfifo go").exits(0)
	b.do("sh", sleepers).exits(0)
	job := b.exec("read word < "+c.path("go")+"; "+probe+" use 128 600", "--detach").exits(0).Stdout
	keeper := b.inspect().Pid
	awaitNoSamples(t, keeper)

	b.do("pause").exits(0)
	awaitQuiet(t, keeper, "status", "voluntary_ctxt_switches", 0)
	b.do("resume").exits(0)
	awaitNoSamples(t, keeper)
	c.write("go", "now\n")
	b.do("wait", strings.TrimSpace(job)).exits(137)
}

func TestIdleRunIsNotSampled(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	probe := c.probePath()
	c.outside("mkfifo go").exits(0)
	cmd := c.lockrun(shell(sleepers+"; echo > ready; read word < go; "+probe+" use 128 600", onHost("-m", "64M", "-r", probe, "-w", ".")...)...)
	running := testbed.Start(t, cmd)
	testbed.WaitFor(t, "the sleepers", func() bool { ready, _ := filepath.Glob(c.path("ready")); return len(ready) > 0 })
	awaitNoSamples(t, cmd.Process.Pid)
	c.write("go", "now\n")
	c.wait(running).exits(137).says("--memory")
}
