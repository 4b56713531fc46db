package rootfs

import (
	"strings"
	"testing"
)

func TestWithMountLabel(t *testing.T) {
	for _, test := range []struct{ fsType, option, label, want string }{
		{"tmpfs", "size=1", "u:r:t:s0:c1,c2", `size=1 context="u:r:t:s0:c1,c2"`},
		{"overlay", "lowerdir=a", "l", `lowerdir=a context="l"`},
		{"tmpfs", "context=own", "l", "context=own"},
		{"tmpfs", "size=1", "", "size=1"},
		{"mqueue", "", "l", ""},
		{"proc", "hidepid=2", "l", "hidepid=2"},
	} {
		if got := strings.Join(withMountLabel(strings.Fields(test.option), test.fsType, test.label), " "); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}
