package identity

import (
	"slices"
	"testing"
)

func TestMappingForGivesOnlyTheOwnersFilesToTheSandbox(t *testing.T) {
	const sandbox = spareIDs + 9
	for _, owner := range []uint32{0, 1000, spareIDs - 1, spareIDs + 5} {
		for _, onDisk := range []uint32{0, 1, 999, 1000, 1001, spareIDs - 1, owner} {
			var seenAs []uint32
			for _, m := range MappingFor(owner, sandbox) {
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

func TestExchangeMovesOnlyTheTwoIDs(t *testing.T) {
	all := Mappings{{HostID: 1000, Size: 1}, {ContainerID: 1, HostID: 100000, Size: 50}}
	for _, pair := range [][2]uint32{{0, 0}, {0, 1}, {0, 20}, {50, 0}, {20, 21}, {0, 99}, {98, 99}} {
		exchanged := all.Exchange(pair[0], pair[1])
		for id := range uint32(100) {
			from := id
			if i := slices.Index(pair[:], id); i >= 0 {
				from = pair[1-i]
			}
			if got, want := exchanged.ToHost(id), all.ToHost(from); got != want {
				t.Errorf("after exchanging %v, %d maps to %d, want %d", pair, id, got, want)
			}
		}
	}
}
