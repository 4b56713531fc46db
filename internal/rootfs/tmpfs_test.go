package rootfs

import (
	"slices"
	"testing"
)

func TestSplitOptionsKeepsALabelWhole(t *testing.T) {
	got := splitOptions(`,size=1m,context="u:r:t:s0:c1,c2",,noswap`)
	if want := []string{"size=1m", `context="u:r:t:s0:c1,c2"`, "noswap"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
