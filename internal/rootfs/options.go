package rootfs

import (
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

type flagChange struct {
	flag  uintptr
	clear bool
}

// flagOptions are mount(8)'s names for mount(2) flags. Those in attributes take an "r" in front too.
var flagOptions = map[string]flagChange{
	"defaults": {}, "acl": {unix.MS_POSIXACL, false}, "noacl": {unix.MS_POSIXACL, true},
	"ro": {unix.MS_RDONLY, false}, "rw": {unix.MS_RDONLY, true},
	"nosuid": {unix.MS_NOSUID, false}, "suid": {unix.MS_NOSUID, true},
	"nodev": {unix.MS_NODEV, false}, "dev": {unix.MS_NODEV, true},
	"noexec": {unix.MS_NOEXEC, false}, "exec": {unix.MS_NOEXEC, true},
	"noatime": {unix.MS_NOATIME, false}, "atime": {unix.MS_NOATIME, true},
	"nodiratime": {unix.MS_NODIRATIME, false}, "diratime": {unix.MS_NODIRATIME, true},
	"relatime": {unix.MS_RELATIME, false}, "norelatime": {unix.MS_RELATIME, true},
	"strictatime": {unix.MS_STRICTATIME, false}, "nostrictatime": {unix.MS_STRICTATIME, true},
	"nosymfollow": {unix.MS_NOSYMFOLLOW, false}, "symfollow": {unix.MS_NOSYMFOLLOW, true},
	"sync": {unix.MS_SYNCHRONOUS, false}, "async": {unix.MS_SYNCHRONOUS, true}, "dirsync": {unix.MS_DIRSYNC, false},
	"iversion": {unix.MS_I_VERSION, false}, "noiversion": {unix.MS_I_VERSION, true},
	"lazytime": {unix.MS_LAZYTIME, false}, "nolazytime": {unix.MS_LAZYTIME, true},
	"mand": {unix.MS_MANDLOCK, false}, "nomand": {unix.MS_MANDLOCK, true},
	"silent": {unix.MS_SILENT, false}, "loud": {unix.MS_SILENT, true},
	"remount": {unix.MS_REMOUNT, false}, "bind": {unix.MS_BIND, false}, "rbind": {unix.MS_BIND | unix.MS_REC, false},
}

// attributes are the flags that belong to a mount rather than to its filesystem, as mount_setattr(2) names them.
var attributes = []struct {
	flag      uintptr
	attribute uint64
}{
	{unix.MS_RDONLY, unix.MOUNT_ATTR_RDONLY},
	{unix.MS_NOSUID, unix.MOUNT_ATTR_NOSUID},
	{unix.MS_NODEV, unix.MOUNT_ATTR_NODEV},
	{unix.MS_NOEXEC, unix.MOUNT_ATTR_NOEXEC},
	{unix.MS_NODIRATIME, unix.MOUNT_ATTR_NODIRATIME},
	{unix.MS_NOSYMFOLLOW, unix.MOUNT_ATTR_NOSYMFOLLOW},
}

const (
	atimeFlags     = unix.MS_NOATIME | unix.MS_RELATIME | unix.MS_STRICTATIME
	attributeFlags = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NODIRATIME |
		unix.MS_NOSYMFOLLOW | atimeFlags
)

var propagations = map[string]uintptr{
	"private": unix.MS_PRIVATE, "rprivate": unix.MS_PRIVATE | unix.MS_REC,
	"shared": unix.MS_SHARED, "rshared": unix.MS_SHARED | unix.MS_REC,
	"slave": unix.MS_SLAVE, "rslave": unix.MS_SLAVE | unix.MS_REC,
	"unbindable": unix.MS_UNBINDABLE, "runbindable": unix.MS_UNBINDABLE | unix.MS_REC,
}

// flagSet is the flags that options turn on and those that they turn off; the rest stay as they are.
type flagSet struct{ set, clear uintptr }

func (f *flagSet) apply(change flagChange) {
	if change.clear {
		f.set, f.clear = f.set&^change.flag, f.clear|change.flag
	} else {
		f.set, f.clear = f.set|change.flag, f.clear&^change.flag
	}
}

func (f flagSet) attr() (attr unix.MountAttr) {
	for _, a := range attributes {
		if f.set&a.flag != 0 {
			attr.Attr_set |= a.attribute
		}
		if f.clear&a.flag != 0 {
			attr.Attr_clr |= a.attribute
		}
	}
	// The three atime flags are one setting, whose zero value is relatime.
	if (f.set|f.clear)&atimeFlags != 0 {
		attr.Attr_clr |= unix.MOUNT_ATTR__ATIME
	}
	if f.set&unix.MS_STRICTATIME != 0 {
		attr.Attr_set |= unix.MOUNT_ATTR_STRICTATIME
	} else if f.set&unix.MS_NOATIME != 0 {
		attr.Attr_set |= unix.MOUNT_ATTR_NOATIME
	}
	return attr
}

// mount is a spec's mount with its options parsed.
type mount struct {
	specs.Mount
	flags, recursive flagSet
	propagation      []uintptr
	data             []string
	copyUp           bool
	idmap, idmapAll  bool
	// exact is set if [Options.ExactBindFlags] applies to this mount.
	exact bool
}

func parseMount(spec specs.Mount) mount {
	m := mount{Mount: spec, idmap: len(spec.UIDMappings)+len(spec.GIDMappings) > 0}
	m.Destination = cleanInside(spec.Destination)
	if spec.Type == "bind" {
		m.flags.set = unix.MS_BIND
	}
	for _, option := range spec.Options {
		if change, ok := flagOptions[option]; ok {
			m.flags.apply(change)
		} else if change, ok := recursiveOption(option); ok {
			m.recursive.apply(change)
		} else if propagation, ok := propagations[option]; ok {
			m.propagation = append(m.propagation, propagation)
		} else if option == "idmap" || option == "ridmap" {
			m.idmap, m.idmapAll = true, option == "ridmap"
		} else if option == "tmpcopyup" {
			m.copyUp = true
		} else {
			m.data = append(m.data, option)
		}
	}
	return m
}

func recursiveOption(option string) (flagChange, bool) {
	plain, prefixed := strings.CutPrefix(option, "r")
	change := flagOptions[plain]
	return change, prefixed && change.flag&attributeFlags != 0
}

func (m *mount) has(flag uintptr) bool { return m.flags.set&flag != 0 }

// IsBind reports whether a mount shows a path of the host.
func IsBind(spec specs.Mount) bool {
	return spec.Type == "bind" || slices.Contains(spec.Options, "bind") || slices.Contains(spec.Options, "rbind")
}

// KnownOptions lists the mount options that lockrun interprets itself.
func KnownOptions() []string {
	names := slices.AppendSeq([]string{"idmap", "ridmap", "tmpcopyup"}, maps.Keys(propagations))
	for name := range flagOptions {
		names = append(names, name)
		if _, ok := recursiveOption("r" + name); ok {
			names = append(names, "r"+name)
		}
	}
	slices.Sort(names)
	return names
}
