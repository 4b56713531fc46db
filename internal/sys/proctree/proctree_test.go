package proctree

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// noProcess is above the kernel's largest pid.
const noProcess = 1 << 23

// shell is a child process that runs commands for a test. It is killed with its descendants when the test ends.
type shell struct {
	t      *testing.T
	pid    int
	input  io.Writer
	output *bufio.Reader
}

func startShell(t *testing.T) shell {
	t.Helper()
	cmd := exec.Command("sh")
	cmd.Dir, cmd.SysProcAttr = t.TempDir(), &unix.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	testbed.Must(t, err)
	output, err := cmd.StdoutPipe()
	testbed.Must(t, err)
	testbed.Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL)
		_ = cmd.Wait()
	})
	return shell{t, cmd.Process.Pid, input, bufio.NewReader(output)}
}

// run sends a command that prints one line, and stores the numbers on that line in pids.
func (s shell) run(command string, pids ...any) {
	s.t.Helper()
	fmt.Fprintln(s.input, command)
	_, err := fmt.Fscanln(s.output, pids...)
	testbed.Must(s.t, err)
}

// background starts a command that ends by becoming `sleep`, and waits until it has.
func (s shell) background(setUp string) (pid int) {
	s.t.Helper()
	s.run("("+setUp+"; exec sleep 1000) & echo $!", &pid)
	testbed.WaitFor(s.t, "sleep to start", func() bool { return read(pid, "comm") == "sleep\n" && hasState(pid, "S") })
	return pid
}

// startFamily starts a child of the shell that has a child of its own.
func (s shell) startFamily() (child, grandchild int) {
	s.t.Helper()
	child = s.background("sleep 1000 & true")
	children := Children(child)
	if len(children) != 1 {
		s.t.Fatalf("the child has the children %v", children)
	}
	return child, children[0]
}

func TestNumber(t *testing.T) {
	const status = "Name:\tVmSwap: 99\nTgid:\t7\nRssAnon:\t    12 kB\nEmpty:\nVmSwap:\t3 kB\n"
	for key, want := range map[string]int64{"Tgid:": 7, "RssAnon:": 12, "VmSwap:": 3, "Empty:": 0, "Anon:": 0} {
		if got := number(status, key); got != want {
			t.Errorf("%s got %d, want %d", key, got, want)
		}
	}
	if got := sumKilobytes(status, "RssAnon:", "Missing:", "VmSwap:"); got != 15<<10 {
		t.Errorf("the sum is %d", got)
	}
}

func TestWrittenSince(t *testing.T) {
	// Process 1 wrote more, 2 is new, 3 has a reused pid, and 4 is gone.
	if got := (Written{1: 150, 2: 7, 3: 1}).Since(Written{1: 100, 3: 900, 4: 900}); got != 57 {
		t.Errorf("got %d", got)
	}
}

func TestBeneathListsParentsFirst(t *testing.T) {
	s := startShell(t)
	child, grandchild := s.startFamily()
	second := s.background("true")
	if tree := Beneath(s.pid); !slices.Equal(tree.Pids, []int{child, second, grandchild}) || tree.Threads() != 3 {
		t.Errorf("got %+v, want %d, %d and %d", tree, child, second, grandchild)
	}
	for _, test := range []struct {
		pid, root        int
		exists, descends bool
	}{
		{grandchild, s.pid, true, true},
		{grandchild, child, true, true},
		{grandchild, second, true, false},
		{s.pid, s.pid, true, false},
		{1, 0, true, false},
		{noProcess, s.pid, false, false},
	} {
		if exists, descends := Descends(test.pid, test.root); exists != test.exists || descends != test.descends {
			t.Errorf("%+v: got %v, %v", test, exists, descends)
		}
	}
}

func TestProcessThatIsGone(t *testing.T) {
	if Beneath(noProcess).Pids != nil || Children(noProcess) != nil || StartTime(noProcess) != "" ||
		InnermostID(noProcess) != 0 || Leader(noProcess) != 0 || !IsStopped(noProcess) {
		t.Error("it looks alive")
	}
}

func TestNameCannotShiftTheStatFields(t *testing.T) {
	s := startShell(t)
	s.run(`printf 'a) T 1 (\n' > /proc/$$/comm; echo`)
	if parent, _ := parentOf(s.pid); parent != os.Getpid() || IsStopped(s.pid) {
		t.Errorf("got the parent %d from %q", parent, read(s.pid, "stat"))
	}
}

func TestIdentity(t *testing.T) {
	before := Uptime()
	s := startShell(t)
	if StartedBefore(s.pid, before) || !StartedBefore(s.pid, Uptime()+tick) {
		t.Errorf("it started at tick %s, and the uptime was %v", StartTime(s.pid), before)
	}
	if id := InnermostID(s.pid); id != s.pid {
		t.Errorf("the innermost id of %d is %d", s.pid, id)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if leader := Leader(unix.Gettid()); leader != os.Getpid() {
		t.Errorf("this thread's leader is %d", leader)
	}
}

func TestStopAndResume(t *testing.T) {
	s := startShell(t)
	child, grandchild := s.startFamily()
	suspended := s.background("true")
	testbed.Must(t, unix.Kill(suspended, unix.SIGSTOP))
	testbed.WaitFor(t, "the process to stop", func() bool { return IsStopped(suspended) })

	resume, stopped := Stop(s.pid)
	if !stopped || IsStopped(s.pid) {
		t.Fatalf("all stopped: %v; the root stopped: %v", stopped, IsStopped(s.pid))
	}
	testbed.WaitFor(t, "both to stop", func() bool { return IsStopped(child) && IsStopped(grandchild) })
	resume()
	if IsStopped(child) || IsStopped(grandchild) || !IsStopped(suspended) {
		t.Error("resume did not continue exactly those that were running")
	}
}

func TestKillSparesOtherTrees(t *testing.T) {
	s := startShell(t)
	child, grandchild := s.startFamily()
	spared := s.background("true")
	if !Kill(func() []int { return []int{child} }) || isDead(spared) || isDead(s.pid) {
		t.Error("it failed, or killed too much")
	}
	testbed.WaitFor(t, "both to die", func() bool { return isDead(child) && isDead(grandchild) })
}

func TestMemory(t *testing.T) {
	const size = 8 << 20
	s := startShell(t)
	s.background("true")
	var large int
	// The subshell shares the variable's pages with the child that it forks.
	s.run(fmt.Sprintf(`(x=$(head -c %d /dev/zero | tr '\0' x); (sleep 1000; true) & echo $!; wait) &`, size), &large)
	parent, _ := parentOf(large)
	tree := Beneath(s.pid)
	if quick, exact := tree.Memory(math.MaxInt64), tree.Memory(0); exact < size || quick < exact+size/2 {
		t.Errorf("the quick sum is %d, and the exact one %d", quick, exact)
	}
	if got := tree.Largest(); got == 0 || quickMemory(got) < size {
		t.Errorf("the largest is %d, not %d or %d", got, parent, large)
	}
}

func TestCPUTimeIncludesReapedChildren(t *testing.T) {
	s := startShell(t)
	// The kernel kills the child once it has used a second, so the result does not depend on the machine's load.
	s.run("(ulimit -c 0; ulimit -t 1; while :; do :; done); echo")
	if got := Beneath(s.pid).CPUTime(); got < time.Second/2 || got > 10*time.Second {
		t.Errorf("got %v, want about a second", got)
	}
}

func TestFilesOnDisk(t *testing.T) {
	const size = 1 << 20
	s := startShell(t)
	var filesystem unix.Statfs_t
	if testbed.Must(t, unix.Statfs(Path(s.pid, "cwd"), &filesystem)); filesystem.Type == unix.TMPFS_MAGIC {
		t.Skip("the temporary directory is not on a disk")
	}
	// Both processes have the file open, and it must count once.
	s.background(fmt.Sprintf("head -c %d /dev/urandom > gone; cp gone kept; sync gone; exec 3< gone 4< kept; rm gone; sleep 1000 & true", size))
	tree := Beneath(s.pid)
	if got := tree.DeletedFiles(func(path string) bool { return strings.Contains(path, "/gone") }); got < size || got >= 2*size {
		t.Errorf("the deleted files take %d bytes, want %d", got, size)
	}
	if got := tree.DeletedFiles(func(path string) bool { return !strings.Contains(path, "/gone") }); got != 0 {
		t.Errorf("other deleted files take %d bytes", got)
	}
	if got := tree.Written().Since(nil); got < size {
		t.Errorf("%d bytes were written, want at least %d", got, size)
	}
}
