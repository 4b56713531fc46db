package rootfs

import (
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestMountInside(t *testing.T) {
	var table MountTable
	if inside, err := table.MountInside("/"); inside == "" || err != nil {
		t.Errorf("the real table has no mount beneath /: %v", err)
	}
	table.mounts = []*mountinfo.Info{{Mountpoint: "/"}, {Mountpoint: "/srv/data"}, {Mountpoint: "/srv/data2/disk"}}
	for dir, want := range map[string]string{"/": "/srv/data", "/srv/data": "", "/srv/data2": "/srv/data2/disk", "/home": ""} {
		if got, _ := table.MountInside(dir); got != want {
			t.Errorf("%s: got %q, want %q", dir, got, want)
		}
	}
}
