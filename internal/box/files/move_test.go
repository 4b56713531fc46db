package files

import (
	"math"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestAMoveByCopyKeepsASourceThatChangesMeanwhile(t *testing.T) {
	for _, changed := range []string{"tree/sub/old", "tree/sub/new"} {
		f := newFixture(t)
		must(t, f.write("tree/sub/old", "1"))
		must(t, f.enter(unix.AT_FDCWD, ".", false))
		// The copy asks for more room as it begins.
		f.room, f.MeasureRoom = 0, func(int64) int64 {
			testbed.WriteFile(t, f.box+"/"+changed, "later", 0o644)
			return math.MaxInt32
		}
		f.wantError(f.moveByCopy("tree", "moved"), "changed while it was being copied")
		f.wantNames(f.box, "tree")
		f.wantFile(f.box+"/"+changed, "later")
	}
}

func TestATreeThatACommandHasRemovedIsNoError(t *testing.T) {
	f := newFixture(t)
	w := f.newWalker(".", ".")
	w.openDir(w.root, unix.AT_FDCWD, ".", unix.O_PATH, 0)
	must(t, w.removeTree("gone"))
}
