package changes

import (
	"slices"
	"testing"
)

// takeBaselineUpTo gives the tree the baseline of one that is larger than the limit.
func (f *fixture) takeBaselineUpTo(entries int) {
	f.t.Helper()
	baseline, err := takeBaseline(f.host, entries)
	must(f.t, err)
	f.tree.Baseline = baseline
}

func TestDirectoryBeyondTheBaselineIsNoConflict(t *testing.T) {
	inBothForms(t, project+"; mkdir -p d/sub/deep; echo z > d/sub/deep/z", func(f *fixture) {
		f.takeBaselineUpTo(6)
		f.inside(`echo 1 | tee d/sub/y > d/sub/deep/z`)
		f.onHost(`touch new d/new d/sub/new d/sub/deep/new`)
		f.apply()
		f.same("the host", f.onHost(`cat d/sub/y d/sub/deep/z`), "1\n1\n")
	})
}

func TestDirectoryMovedToANewNameIsAConflict(t *testing.T) {
	inBothForms(t, project+"; mkdir ../spare; echo host > ../spare/f", func(f *fixture) {
		f.takeBaselineUpTo(maxBaselineEntries)
		f.inside(`mkdir d/n; echo inside > d/n/f`)
		f.onHost(`mv ../spare d/n; touch d/n/new`)
		if kept := f.applyIsKept(); !slices.Contains(kept.Conflicts, f.host+"/d/n/f") {
			t.Errorf("got %v", kept)
		}
	})
}
