package rootfs

import (
	"reflect"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

func TestParseMount(t *testing.T) {
	for options, want := range map[string]mount{
		"defaults":           {},
		"ro nosuid":          {flags: flagSet{set: unix.MS_RDONLY | unix.MS_NOSUID}},
		"ro rw":              {flags: flagSet{clear: unix.MS_RDONLY}},
		"rbind rro rsuid":    {flags: flagSet{set: unix.MS_BIND | unix.MS_REC}, recursive: flagSet{unix.MS_RDONLY, unix.MS_NOSUID}},
		"relatime rrelatime": {flags: flagSet{set: unix.MS_RELATIME}, recursive: flagSet{set: unix.MS_RELATIME}},
		"rslave shared":      {propagation: []uintptr{unix.MS_SLAVE | unix.MS_REC, unix.MS_SHARED}},
		"idmap":              {idmap: true},
		"ridmap":             {idmap: true, idmapAll: true},
		"tmpcopyup size=1k":  {copyUp: true, data: []string{"size=1k"}},
		"rsync":              {data: []string{"rsync"}},
	} {
		got := parseMount(specs.Mount{Options: strings.Fields(options)})
		if got.Mount = (specs.Mount{}); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", options, got, want)
		}
	}
}

func TestMountAttributes(t *testing.T) {
	for options, want := range map[string]unix.MountAttr{
		"sync":        {},
		"ro exec":     {Attr_set: unix.MOUNT_ATTR_RDONLY, Attr_clr: unix.MOUNT_ATTR_NOEXEC},
		"noatime":     {Attr_set: unix.MOUNT_ATTR_NOATIME, Attr_clr: unix.MOUNT_ATTR__ATIME},
		"strictatime": {Attr_set: unix.MOUNT_ATTR_STRICTATIME, Attr_clr: unix.MOUNT_ATTR__ATIME},
		"relatime":    {Attr_clr: unix.MOUNT_ATTR__ATIME},
	} {
		if got := parseMount(specs.Mount{Options: strings.Fields(options)}).flags.attr(); got != want {
			t.Errorf("%s: got %+v, want %+v", options, got, want)
		}
	}
}

func TestValidateMount(t *testing.T) {
	for _, c := range []struct{ destination, kind, option, refusal string }{
		{"/proc", "proc", "ro", ""},
		{"/proc/meminfo", "bind", "ro", ""},
		{"/process", "tmpfs", "ro", ""},
		{"/a/..", "tmpfs", "ro", "top of rootfs"},
		{"proc/", "tmpfs", "ro", "not of type proc"},
		{"/a/../proc/sys", "bind", "ro", "inside /proc"},
		{"/a", "tmpfs", "idmap", "only for bind mounts"},
		{"/a", "bind", "tmpcopyup", "only for tmpfs"},
	} {
		err := validateMount(parseMount(specs.Mount{Destination: c.destination, Type: c.kind, Source: "/source", Options: []string{c.option}}), nil)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
