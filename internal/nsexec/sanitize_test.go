package nsexec

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sanitized builds a program of testdata with ASan and UBSan.
func sanitized(t *testing.T, source string, flags ...string) string {
	if _, err := exec.LookPath("clang"); err != nil {
		t.Skip("clang is not installed")
	}
	program := filepath.Join(t.TempDir(), "executor")
	// As a PIE, an older ASan cannot start under a newer kernel's address randomisation.
	flags = append(flags, "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-no-pie", "-g", "-O1", "-o", program, "testdata/"+source)
	if output, err := exec.Command("clang", flags...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return program
}

func TestUnderSanitizers(t *testing.T) {
	program, reports := sanitized(t, "real.c"), t.TempDir()
	sealed := start
	defer func() { start = sealed }()
	start = func([]int) (*Executor, int, error) {
		executor, theirs, err := newPair()
		if err != nil {
			return nil, 0, err
		}
		defer unix.Close(theirs)
		pid, err := syscall.ForkExec(program, []string{program}, &syscall.ProcAttr{
			Files: []uintptr{0, 1, 2, uintptr(theirs)}, Env: []string{"ASAN_OPTIONS=log_path=" + reports + "/report"},
		})
		return executor, pid, err
	}
	t.Run("failure", TestFailureNamesItsStepAndStopsThePlan)
	t.Run("branch", TestBranchTakesOneSide)
	t.Run("paths", TestOpenInCreatesOnlyInsideTheRoot)
	t.Run("long paths", TestOpenInAtTheLimitOfAPath)
	t.Run("descriptors", TestPlanCarriesDataAndDescriptorsBothWays)
	t.Run("lengths", TestExecutorChecksEveryLength)
	found, _ := filepath.Glob(reports + "/*")
	for _, path := range found {
		report, _ := os.ReadFile(path)
		t.Errorf("%s", report)
	}
}

// wireSeeds returns a plan for each of the executor's operations, as the socket would carry it.
func wireSeeds(t *testing.T) (seeds [][]byte) {
	for _, add := range []func(p *Plan){
		func(p *Plan) { p.Call(unix.SYS_CHDIR, "/").Branch(func() { p.Keep(p.NewSlot()) }, nil, unix.ENOENT) },
		func(p *Plan) { p.OpenIn(p.NewSlot(), "/a//b/c", CreateFile, 0) },
		func(p *Plan) { p.OpenIn(p.NewSlot(), strings.Repeat("long/", 810), CreateDirectory, 0) },
		func(p *Plan) { p.Fetch(p.String("data"), 4, nil); p.FetchFile(p.NewSlot(), nil) },
		func(p *Plan) { p.Supervise(p.NewSlot(), p.NewSlot(), p.NewSlot()); p.KillDescendants(p.NewSlot()) },
	} {
		plan := newExecutor(-1).Plan()
		add(plan)
		parts, err := plan.encode()
		must(t, err)
		seeds = append(seeds, append(bytes.Join(parts, nil), make([]byte, 32)...))
	}
	return seeds
}

// make fuzz sets the time. Without it the run is short, and the same each time.
func TestExecutorFuzzer(t *testing.T) {
	program, corpus := sanitized(t, "fuzzer.c", "-fsanitize=fuzzer"), t.TempDir()
	for i, seed := range wireSeeds(t) {
		must(t, os.WriteFile(fmt.Sprint(corpus, "/", i), seed, 0o644))
	}
	args := []string{"-seed=1", "-runs=50000"}
	if seconds := os.Getenv("LOCKRUN_TEST_FUZZ_SECONDS"); seconds != "" {
		args = []string{"-max_total_time=" + seconds}
	}
	args = append(args, "-max_len=8192", "-detect_leaks=0", "-verbosity=0", "-print_final_stats=1", "-artifact_prefix="+os.TempDir()+"/executor-", corpus)
	output, err := exec.Command(program, args...).CombinedOutput()
	t.Logf("%s", output)
	must(t, err)
}

// An executor runs inside the container, so what it says is not trusted either.
func FuzzReplies(f *testing.F) {
	f.Add(bytesOf(&wireReply{kind: replyFailed, step: 1, value: 2}))
	f.Add(append(bytesOf(&wireReply{kind: replyData, value: 4}), make([]byte, 4+12)...))
	f.Add(append(bytesOf(&wireReply{kind: replyData, value: 1}), make([]byte, 1+12)...))
	f.Fuzz(func(t *testing.T, replies []byte) {
		executor, theirs, err := newPair()
		must(t, err)
		defer executor.Close()
		defer unix.Close(theirs)
		_ = unix.Send(theirs, replies, unix.MSG_DONTWAIT)
		must(t, unix.Shutdown(theirs, unix.SHUT_WR))
		plan, value := executor.Plan(), 0
		plan.FetchValue(plan.NewSlot(), &value)
		if plan.Run() == nil && len(replies) < len(bytesOf(&wireReply{})) {
			t.Error("a plan succeeded without a reply")
		}
	})
}
