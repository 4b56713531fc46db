package view

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
)

const (
	// Workspace is a box's working directory.
	Workspace = "/workspace"
	// ownWorkdir names the private directory that a box gets for a --workdir that the host lacks.
	ownWorkdir = "workdir"
	// fallbackHome is for a user whose own cannot be used inside.
	fallbackHome = "/home/sandbox"
	openToAll    = unix.S_IFDIR | 0o1777
)

func (b *builder) chooseHome(home string) {
	callers := filepath.Clean(b.caller.Getenv("HOME"))
	if filepath.IsAbs(callers) {
		b.hostHome = callers
		if real, links, err := b.Resolve(callers); err == nil {
			b.hostHome = real
			if home == "" {
				b.addLinks(links)
			}
		}
	}
	b.Home = home
	if home == "" {
		b.Home = b.hostHome
	}
	if b.Home == "" || b.Home == "/" || hostpath.WithinAny(b.Home, "/proc", "/sys") || hostpath.Within(b.Home, "/dev") && !hostpath.Within(b.Home, "/dev/shm") ||
		b.caller.Root == nil && hostpath.WithinAny(b.Home, "/usr", "/bin", "/sbin", "/lib", "/etc") {
		b.Home = fallbackHome
	}
}

func (b *builder) addPrivate() {
	b.Mounts = append(b.Mounts, Mount{Kind: Private, Dest: "/dev/shm", Mode: openToAll})
	places := []Mount{
		{Kind: Private, Name: "tmp", Dest: "/tmp", Mode: openToAll},
		{Kind: Private, Name: "var-tmp", Dest: "/var/tmp", Mode: openToAll},
		{Kind: Private, Name: "home", Dest: b.Home, Mode: unix.S_IFDIR | 0o700},
	}
	if b.caller.Box { // every user of a box can work there
		places = append(places, Mount{Kind: Private, Name: "workspace", Dest: Workspace, Mode: openToAll})
	}
	if b.caller.Root == nil {
		b.Mounts = append(b.Mounts, places...)
	} else {
		b.Dirs = places
	}
}
