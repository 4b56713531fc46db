package lockrun_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	lockrun "github.com/lockrun/lockrun/clients/go"
)

// roleVariable makes the test program play a client's part in a test, in place of running the tests.
const roleVariable = "LOCKRUN_TEST_ROLE"

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		play(role)
		return
	}
	if os.Getenv("LOCKRUN_BIN") == "" {
		built, _ := filepath.Abs("../../bin/lockrun")
		_ = os.Setenv("LOCKRUN_BIN", built)
	}
	home, err := os.MkdirTemp("", "lockrun-go-")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(home) }()
	_ = os.Setenv("LOCKRUN_HOME", home) // for the examples
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

// newClient returns a client with a LOCKRUN_HOME of its own, and removes its boxes and images when the test ends.
func newClient(t *testing.T) *lockrun.Client {
	t.Helper()
	home := must(os.MkdirTemp("", "lockrun-go-"))
	client := &lockrun.Client{Env: []string{"LOCKRUN_HOME=" + home}}
	t.Cleanup(func() {
		defer failOnPanic(t)
		ctx := context.Background()
		for _, info := range must(client.ListBoxes(ctx)) {
			check(client.RemoveBoxes(ctx, []string{info.Name}, &lockrun.ForceOptions{Force: true}))
		}
		must(client.PruneImages(ctx, &lockrun.PruneOptions{All: true}))
		client.Close()
		check(os.RemoveAll(home))
	})
	return client
}

func newBox(t *testing.T, policy lockrun.Policy) (*lockrun.Client, *lockrun.Box) {
	t.Helper()
	client := newClient(t)
	return client, must(client.CreateBox(t.Context(), "", &lockrun.BoxOptions{Policy: policy}))
}

// failOnPanic is deferred by each test that calls check or must, so that the other tests still clean up after one fails.
func failOnPanic(t *testing.T) {
	if cause := recover(); cause != nil {
		t.Errorf("%v\n%s", cause, debug.Stack())
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// equal compares two values by how they print.
func equal(t *testing.T, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %q, want %q", fmt.Sprint(got), fmt.Sprint(want))
	}
}

func contains(t *testing.T, got any, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		t.Errorf("got %q, want it to have %q", fmt.Sprint(got), want)
	}
}

func wantError(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got the error %v, want %v", err, target)
	}
}

func waitFor(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited a minute for " + what)
		}
	}
}

// writerFunc calls a function with each piece of output.
type writerFunc func(data []byte) error

func (f writerFunc) Write(data []byte) (int, error) { return len(data), f(data) }

func sh(script string) []string { return []string{"sh", "-c", script} }
