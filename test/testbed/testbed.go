// Package testbed is what the black-box tests share: the lockrun binary, ways to run it, and fixtures.
package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Patience is how long a test waits for any one command or condition. It allows for a busy, emulated guest.
var Patience = func() time.Duration {
	if runtime.GOARCH != "amd64" { // those guests also run the long tests
		return 10 * time.Minute
	}
	return 2 * time.Minute
}()

// shared is the directory for what is built once for all the tests.
var shared string

// Main runs a package's tests, and removes what they shared. Call it from TestMain.
func Main(m *testing.M) {
	// Under nohup or a shell's &, children would inherit these as ignored.
	// A signal that has a handler goes back to its default action in a child.
	for _, number := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(number) {
			signal.Notify(make(chan os.Signal, 1), number)
		}
	}
	var err error
	if shared, err = makeOpenDir(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer func() { _ = os.RemoveAll(shared) }()
	m.Run()
}

// SharedDir returns a directory that lasts until the last test ends.
func SharedDir(t testing.TB) string {
	t.Helper()
	if shared == "" {
		t.Fatal("TestMain must call testbed.Main")
	}
	return shared
}

// Binary returns the path of lockrun: LOCKRUN_BIN, or else a build of this source tree.
func Binary(t testing.TB) string {
	t.Helper()
	SharedDir(t)
	path, err := findBinary()
	Must(t, err)
	return path
}

var findBinary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("LOCKRUN_BIN"); path != "" {
		return filepath.Abs(path)
	}
	path := filepath.Join(shared, "lockrun")
	build := exec.Command("go", "build", "-trimpath", "-tags", "netgo,osusergo", "-ldflags", "-linkmode external -extldflags -static",
		"-o", path, "github.com/lockrun/lockrun/cmd/lockrun")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build lockrun: %w\n%s", err, output)
	}
	return path, nil
})

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WaitFor polls until a condition is true, and ends the test if that takes longer than [Patience].
func WaitFor(t testing.TB, what string, condition func() bool) {
	t.Helper()
	if !eventually(condition) {
		t.Fatalf("waited %v for %s", Patience, what)
	}
}

func eventually(condition func() bool) bool {
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}
