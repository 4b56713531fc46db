package changes

import (
	"fmt"
	"testing"
)

// BenchmarkList lists ten edits in trees of growing size.
func BenchmarkList(b *testing.B) {
	for _, dirs := range []int{1, 500} {
		for form, newFixture := range map[string]func(testing.TB, string) *fixture{"overlay": newOverlay, "copy": newCopy} {
			b.Run(fmt.Sprintf("%s/files=%d", form, dirs*100), func(b *testing.B) {
				f := newFixture(b, fmt.Sprintf(`mkdir {1..%d}; for d in *; do touch $d/{1..100}; done`, dirs))
				f.inside(`for f in 1/{1..10}; do echo new > $f; done`)
				for b.Loop() {
					if list, err := List(f.tree); err != nil || len(list) != 10 {
						b.Fatal(list, err)
					}
				}
			})
		}
	}
}
