package sandbox

import (
	"os"
	"testing"
	"time"

	"github.com/lockrun/lockrun/internal/snapshot"
)

// The walk is made to last until the sandbox is frozen, as one of very many files would.
func TestSlowWalkFreezesASandboxThatMayBePastItsLimit(t *testing.T) {
	dir := t.TempDir()
	frozen, thawed := make(chan struct{}), false
	d := &diskGauge{dir: dir, limit: 1 << 20, top: func() int { return 0 }}
	d.filesystem = d.filesystemUsage()
	d.freeze = func() (func() error, error) {
		close(frozen)
		return func() error {
			thawed = true
			return nil
		}, nil
	}
	d.size = func() (int64, error) {
		// It passes the limit only once the walk has begun. Others may free space at the same moment.
		for range 32 {
			file, err := os.CreateTemp(dir, "")
			if err != nil {
				t.Fatal(err)
			}
			_, _ = file.Write(make([]byte, 2<<20))
			file.Close()
			select {
			case <-frozen:
				return snapshot.SizeAlone(dir)
			case <-time.After(time.Second):
			}
		}
		t.Fatal("the sandbox was never frozen")
		return 0, nil
	}
	d.watch()
	if !thawed || !d.hasGrownPastLimit() || d.hasGrownPastLimit() {
		t.Errorf("want it thawed, and reported once; thawed: %t, used: %d", thawed, d.used)
	}
}
