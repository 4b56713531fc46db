package sigcatch

import (
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestSentSignalsArriveAndFaultsStillPanic(t *testing.T) {
	signals := []unix.Signal{unix.SIGTERM, unix.SIGUSR1, unix.SIGSEGV, Last}
	caught, err := Catch(signals...)
	if err != nil {
		t.Fatal(err)
	}
	for _, signal := range signals {
		defer Restore(signal)
		if err := unix.Kill(unix.Getpid(), signal); err != nil {
			t.Fatal(err)
		}
		select {
		case got := <-caught:
			if got != signal {
				t.Errorf("got %v, want %v", got, signal)
			}
		case <-time.After(time.Minute):
			t.Fatalf("%v did not arrive", signal)
		}
	}

	defer func() {
		if _, panicked := recover().(runtime.Error); !panicked {
			t.Error("a nil pointer did not panic")
		}
	}()
	t.Log(*missing)
}

var missing *int
