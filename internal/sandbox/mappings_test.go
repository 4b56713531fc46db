package sandbox

import (
	"fmt"
	"testing"

	"github.com/moby/sys/user"
)

func TestNamespaceMapping(t *testing.T) {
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
		if got := fmt.Sprint(namespaceMapping(test.id, 7, test.subordinate)); got != test.want {
			t.Errorf("id %d with %v: got %s, want %s", test.id, test.subordinate, got, test.want)
		}
	}
}

func TestMappingForGivesOnlyTheOwnersFilesToTheSandbox(t *testing.T) {
	const sandbox = spareIDs + 9
	for _, owner := range []uint32{0, 1000, spareIDs - 1, spareIDs + 5} {
		for _, onDisk := range []uint32{0, 1, 999, 1000, 1001, spareIDs - 1, owner} {
			var seenAs []uint32
			for _, m := range mappingFor(owner, sandbox) {
				if onDisk >= m.ContainerID && onDisk-m.ContainerID < m.Size {
					seenAs = append(seenAs, m.HostID+onDisk-m.ContainerID)
				}
			}
			want := onDisk
			if onDisk == owner {
				want = sandbox
			}
			if len(seenAs) != 1 || seenAs[0] != want {
				t.Errorf("owner %d: id %d is seen as %v, want %d", owner, onDisk, seenAs, want)
			}
		}
	}
}
