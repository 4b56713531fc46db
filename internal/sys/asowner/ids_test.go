package asowner

import (
	"fmt"
	"testing"

	"github.com/moby/sys/user"
)

func TestMapping(t *testing.T) {
	subordinate := user.SubID{SubID: 100000, Count: 1000}
	for _, test := range []struct {
		id          uint32
		subordinate user.SubID
		want        string
	}{
		{0, user.SubID{}, "[{0 7 1}]"},
		{500, user.SubID{}, "[{500 7 1}]"},
		{0, subordinate, "[{0 7 1} {1 100000 1000}]"},
		{400, subordinate, "[{400 7 1} {0 100000 400} {401 100400 600}]"},
		{65534, subordinate, "[{65534 7 1} {0 100000 1000}]"},
	} {
		if got := fmt.Sprint(Mapping(test.id, 7, test.subordinate)); got != test.want {
			t.Errorf("id %d with %v: got %s, want %s", test.id, test.subordinate, got, test.want)
		}
	}
}
