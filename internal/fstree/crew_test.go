package fstree

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func useAllWorkers(t *testing.T) {
	previous := runtime.GOMAXPROCS(maxWorkers)
	t.Cleanup(func() { runtime.GOMAXPROCS(previous) })
}

func TestCrewVisitsAtOnceAndReturnsTheFirstError(t *testing.T) {
	useAllWorkers(t)
	var names []string
	for i := range 2 * smallTree {
		names = append(names, fmt.Sprint(i))
	}
	var visits sync.Map
	met, failure := make(chan bool), errors.New("the last one fails")
	err := NewCrew().Each(openDir(t, t.TempDir(), Options{}), names, func(name string) error {
		if _, again := visits.LoadOrStore(name, true); again {
			t.Error(name, "was visited twice")
		}
		switch name { // neither of these ends until the other has begun
		case names[len(names)-2]:
			met <- true
		case names[len(names)-1]:
			<-met
			return failure
		}
		return nil
	})
	wantError(t, "the walk", err, failure)
	for _, name := range names {
		if _, found := visits.Load(name); !found {
			t.Error(name, "was not visited")
		}
	}
}

func TestWideAndDeepTreeIsMeasuredAndRemoved(t *testing.T) {
	useAllWorkers(t)
	const branches, depth = 20, 2 * levelsKeptOpen
	top := testbed.TempDir(t) + "/tree"
	testbed.WriteFile(t, top+"/linked", string(make([]byte, 1<<20)), 0o644)
	d, size := openDir(t, top, Options{}), func(e Entry) int64 { return max(e.Blocks*512, MinEntrySize) }
	want := size(lstat(t, top+"/linked"))
	for i := range branches {
		last := descend(t, descend(t, d, fmt.Sprint(i), 1), "d", depth-1)
		must(t, unix.Linkat(d.FD(), "linked", last.FD(), "link", 0))
		must(t, ascend(last))
		want += depth*size(lstat(t, fmt.Sprint(top, "/", i))) + MinEntrySize
	}
	want += size(lstat(t, top))
	if got, err := DiskUsage(top, false); err != nil || got != want {
		t.Errorf("the tree takes %d, %v; want %d", got, err, want)
	}
	must(t, Remove(top))
	_, err := os.Lstat(top)
	wantError(t, "the removed tree", err, unix.ENOENT)
}
