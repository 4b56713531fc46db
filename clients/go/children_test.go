package lockrun_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	lockrun "github.com/lockrun/lockrun/clients/go"
)

// The tests that count this process's children or descriptors do not run in parallel.

// holdLock holds a lock in a process of another session, and says when it does.
var holdLock = sh("exec 9>lock; flock 9; setsid sleep 600 & echo started; sleep 600")

func wantLockFree(t *testing.T, box *lockrun.Box) {
	t.Helper()
	equal(t, must(box.Exec(t.Context(), []string{"flock", "-w", "60", "lock", "echo", "free"}, nil)).Output(), "free\n")
}

// childrenOf returns a process's children, whether they run or are zombies.
func childrenOf(parent int) (pids []int) {
	for _, path := range must(filepath.Glob("/proc/[0-9]*/stat")) {
		text, _ := os.ReadFile(path)
		if fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:])); len(fields) > 1 && fields[1] == strconv.Itoa(parent) {
			pids = append(pids, must(strconv.Atoi(filepath.Base(filepath.Dir(path)))))
		}
	}
	return pids
}

func onlyChild(t *testing.T, parent int) int {
	t.Helper()
	children := childrenOf(parent)
	if len(children) != 1 {
		t.Fatalf("the children are %v, want one", children)
	}
	return children[0]
}

func TestCallsShareOneChildAndOutliveItsDeath(t *testing.T) {
	defer failOnPanic(t)
	_, box := newBox(t, lockrun.Policy{})
	child := onlyChild(t, os.Getpid())
	check(box.WriteFile(t.Context(), "note", []byte("kept"), nil))
	must(box.Exec(t.Context(), []string{"true"}, nil))
	equal(t, onlyChild(t, os.Getpid()), child)

	check(syscall.Kill(child, syscall.SIGKILL))
	waitFor(t, "the idle child to be reaped", func() bool { return len(childrenOf(os.Getpid())) == 0 })
	equal(t, string(must(box.ReadFile(t.Context(), "note", nil))), "kept")

	child = onlyChild(t, os.Getpid())
	_, err := box.Exec(t.Context(), holdLock, &lockrun.ExecOptions{Stdout: writerFunc(func([]byte) error { return syscall.Kill(child, syscall.SIGKILL) })})
	wantError(t, err, lockrun.ErrFailed)
	contains(t, err, "signal: killed")
	wantLockFree(t, box)
}

func TestGoroutinesGetTheirOwnAnswersAndLeaveNothing(t *testing.T) {
	defer failOnPanic(t)
	client, box := newBox(t, lockrun.Policy{})
	descriptors := len(must(os.ReadDir("/proc/self/fd")))
	var group sync.WaitGroup
	for i := range 12 {
		group.Add(1)
		go func() {
			defer group.Done()
			for round := range 6 {
				text := strings.Repeat(fmt.Sprintln(i, round), 20000)
				limit := time.Minute
				if round%2 == 1 { // these are cut off at all stages of a call
					limit = time.Duration(i*round) * 500 * time.Microsecond
				}
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				result, err := box.Exec(ctx, []string{"cat"}, &lockrun.ExecOptions{Stdin: strings.NewReader(text)})
				cancel()
				if err == nil && string(result.Stdout) != text || err != nil && (limit == time.Minute || !errors.Is(err, context.DeadlineExceeded)) {
					t.Errorf("goroutine %d, round %d: a wrong answer, or the error %v", i, round, err)
				}
			}
		}()
	}
	group.Wait()
	waitFor(t, "the commands to end", func() bool { return must(box.Inspect(t.Context())).Commands == 0 })
	client.Close()
	equal(t, childrenOf(os.Getpid()), "[]")
	if now := len(must(os.ReadDir("/proc/self/fd"))); now > descriptors {
		t.Errorf("%d descriptors are open, and %d were before", now, descriptors)
	}
}

func play(role string) {
	ctx := context.Background()
	box := must(new(lockrun.Client).AttachBox(ctx, os.Args[1]))
	switch role {
	case "hold":
		must(box.Exec(ctx, holdLock, &lockrun.ExecOptions{Stdout: os.Stdout}))
	case "shell":
		result, err := box.Shell(ctx, &lockrun.ShellOptions{Env: []string{"A=7"}})
		if err != nil {
			fmt.Println("stopped:", errors.Is(err, lockrun.ErrStopped))
			return
		}
		fmt.Println("status", result.ExitCode)
	}
}

func player(client *lockrun.Client, box *lockrun.Box, role string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], box.Name())
	cmd.Env = slices.Concat(os.Environ(), client.Env, []string{roleVariable + "=" + role})
	return cmd
}

func TestAKilledClientLeavesNothing(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	client, box := newBox(t, lockrun.Policy{})
	cmd := player(client, box, "hold")
	output := must(cmd.StdoutPipe())
	check(cmd.Start())
	equal(t, must(bufio.NewReader(output).ReadString('\n')), "started\n")
	server := onlyChild(t, cmd.Process.Pid)
	check(cmd.Process.Kill())
	contains(t, cmd.Wait(), "killed")
	wantLockFree(t, box)
	waitFor(t, "the server to exit", func() bool {
		_, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", server))
		return err != nil
	})
}

func TestShellUsesTheProgramsOwnStreams(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	client, box := newBox(t, lockrun.Policy{})
	cmd := player(client, box, "shell")
	cmd.Stdin = strings.NewReader("exit $A\n")
	contains(t, string(must(cmd.Output())), "status 7\n")
	check(box.Stop(t.Context()))
	equal(t, string(must(player(client, box, "shell").Output())), "stopped: true\n")
}

func TestAReaderThatFailsLeavesTheFileAsItWas(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	_, box := newBox(t, lockrun.Policy{})
	check(box.WriteFile(t.Context(), "note", []byte("old"), nil))
	broken := errors.New("broken")
	wantError(t, box.Write(t.Context(), "note", io.MultiReader(bytes.NewReader(make([]byte, 1<<20)), iotest.ErrReader(broken)), nil), broken)
	equal(t, string(must(box.ReadFile(t.Context(), "note", nil))), "old")
	waitFor(t, "the unfinished file to go", func() bool { return len(must(box.Files(t.Context(), ".", nil))) == 1 })
}

func TestAWriterThatFailsOrPanicsKillsTheCommand(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	_, box := newBox(t, lockrun.Policy{})
	broken := errors.New("broken")
	_, err := box.Exec(t.Context(), holdLock, &lockrun.ExecOptions{Stdout: writerFunc(func([]byte) error { return broken })})
	wantError(t, err, broken)
	wantLockFree(t, box)

	defer wantLockFree(t, box)
	defer func() { equal(t, recover(), broken) }()
	_, _ = box.Exec(t.Context(), holdLock, &lockrun.ExecOptions{Stdout: writerFunc(func([]byte) error { panic(broken) })})
}

func TestInputAndOutputStreamAndInputNeedNotEnd(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	stdin, typed := io.Pipe()
	defer func() { check(typed.Close()) }()
	answer := writerFunc(func([]byte) error {
		_, err := io.WriteString(typed, "7\n")
		return err
	})
	result := must(newClient(t).Run(t.Context(), sh("echo number?; read n; echo got $n >&2"), &lockrun.RunOptions{Stdin: stdin, Stdout: answer}))
	equal(t, []string{string(result.Stdout), string(result.Stderr)}, []string{"", "got 7\n"})
}

func TestACancelledCreateLeavesNoBox(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	client := newClient(t)
	for limit := time.Millisecond; ; limit += limit / 4 {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		box, err := client.CreateBox(ctx, "", nil)
		cancel()
		if err == nil {
			check(box.Close())
			return
		}
		wantError(t, err, context.DeadlineExceeded)
		equal(t, must(client.ListBoxes(t.Context())), "[]")
		equal(t, must(client.CollectBoxes(t.Context())).Leftovers, 0)
	}
}

func TestAMissingOrWrongProgram(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	missing := &lockrun.Client{Path: "/no/such/lockrun"}
	_, err := missing.Run(t.Context(), []string{"true"}, nil)
	wantError(t, err, lockrun.ErrUnavailable)
	equal(t, must(missing.Available(t.Context())), false)

	_, err = (&lockrun.Client{Path: "sleep"}).Run(t.Context(), []string{"true"}, nil)
	contains(t, err, "exit status 1: ")
	_, err = (&lockrun.Client{Path: "yes"}).Run(t.Context(), []string{"true"}, nil)
	contains(t, err, "does not speak the protocol")
}
