package sandbox

import "testing"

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
