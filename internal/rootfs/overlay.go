package rootfs

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// ErrOverlayMount matches, through [errors.Is], the error of a step that mounts an [Overlay].
var ErrOverlayMount = errors.New("the overlay cannot be mounted")

// Overlay is a writable layer over directories of the host, which never change.
type Overlay struct {
	// Lower is a bind mount's source and id mapping. It has no source if the overlay has only Shared layers.
	Lower specs.Mount
	// Layers are directories in Lower, the top one first. With none, Lower is the one layer.
	Layers []string
	// Shared are directories in [Scratch.Pool], the top one first. They lie between Upper and all the other layers.
	Shared []string
	// Upper and Work are in the store. Upper gives the overlay's top its mode and owner.
	Upper Dir
	Work  string
	// CopiedUp are directories of Lower to create in Upper beforehand, parents first. The kernel
	// cannot copy up a directory whose owner is not mapped in the user namespace.
	CopiedUp []Dir
	// Refreshed is set if the host may change Lower, and lockrun will drop the overlay's cache to show that.
	Refreshed bool
}

// Dir is a directory to make if it is missing.
type Dir struct {
	Path           string
	Mode, UID, GID uint32
	// ForceOwner gives it this owner even if it exists.
	ForceOwner bool
	// Writable gives an existing directory this mode, if it has this owner and the owner cannot write to it.
	Writable bool
}

// mountOverlay returns the overlay, mounted beneath scratchStage.
func (b *Builder) mountOverlay(o Overlay, placeholders []Placeholder) (nsexec.Slot, error) {
	p, what := b.plan, cmp.Or(o.Lower.Source, o.Upper.Path)
	p.Doing("make a private layer over", what)
	var layers []string
	for _, layer := range o.Shared {
		layers = append(layers, b.poolPath+"/"+layer)
	}
	var above placeholderLayer
	if o.Lower.Source != "" {
		lower, err := b.stage(o.Lower)
		if err != nil {
			return 0, err
		}
		if len(placeholders) > 0 {
			above = b.makePlaceholders(lower, placeholders)
			layers = append(layers, above.path)
		}
		// Mount options are limited to one page, so these layers are named relative to their directory.
		p.Call(unix.SYS_CHDIR, lower)
		layers = append(layers, cmp.Or(strings.Join(o.Layers, ":"), "."))
	}
	b.makeDir(b.store, o.Upper)
	for _, dir := range o.CopiedUp {
		dir.Path = o.Upper.Path + dir.Path
		b.makeDir(b.store, dir)
	}
	p.Close(p.OpenIn(b.store, o.Work, nsexec.CreateDirectory, 0).Result())

	options := "userxattr,index=off,lowerdir=" + strings.Join(layers, ":") + ",upperdir=" + b.storePath + "/" + o.Upper.Path + ",workdir=" + b.storePath + "/" + o.Work
	if !b.Options.Scratch.Instance {
		options += ",volatile" // or the unmount would wait for all of the store's filesystem to be written
	}
	name := b.newScratchDir(0o755)
	p.DoingAs(ErrOverlayMount, "mount an overlay on", what)
	p.Call(unix.SYS_MOUNT, "overlay", scratchStage+"/"+name, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options)
	if o.Refreshed {
		b.sendOverlayCache(b.pickOverlay(scratchStage+"/"+name).Result(), OverlayCache{lower: o.Lower.Source}, above)
	}
	return p.Call(unix.SYS_OPENAT, b.scratch, name, unix.O_PATH|unix.O_CLOEXEC).Keep(), nil
}

// stage mounts a directory of the host beneath scratchStage, and returns its path. overlayfs accepts
// only layers that are mounted in its own namespace.
func (b *Builder) stage(source specs.Mount) (string, error) {
	p, m := b.plan, parseMount(source)
	tree, err := b.sourceTree(m)
	if err != nil {
		return "", err
	}
	name := b.newScratchDir(0o755)
	p.Call(unix.SYS_MOVE_MOUNT, tree, "", b.scratch, name, unix.MOVE_MOUNT_F_EMPTY_PATH)
	b.setFlags(tree, m)
	p.Close(tree)
	return scratchStage + "/" + name, nil
}

func (b *Builder) newScratchDir(mode uint32) (name string) {
	b.scratchDirs++
	name = strconv.Itoa(b.scratchDirs)
	b.plan.Call(unix.SYS_MKDIRAT, b.scratch, name, mode)
	return name
}

func (b *Builder) makeDir(root nsexec.Slot, dir Dir) {
	p := b.plan
	open := p.OpenIn(root, dir.Path, nsexec.CreateNothing, 0)
	open.Branch(func() {
		found := open.Result()
		if dir.ForceOwner {
			p.If(p.Stat(found).UID, -1, int(dir.UID), nil, func() { p.Call(unix.SYS_FCHOWNAT, found, "", dir.UID, dir.GID, unix.AT_EMPTY_PATH) })
		}
		if dir.Writable {
			stat := p.Stat(found)
			p.If(stat.UID, -1, int(dir.UID), func() {
				p.If(stat.Mode, unix.S_IFMT|unix.S_IWUSR, unix.S_IFDIR, func() { p.Call(unix.SYS_FCHMODAT, found, ".", dir.Mode) }, nil)
			}, nil)
		}
		p.Close(found)
	}, func() {
		made := p.OpenIn(root, dir.Path, nsexec.CreateDirectory, 0).Result()
		p.Call(unix.SYS_FCHOWNAT, made, ".", dir.UID, dir.GID, 0)
		p.Call(unix.SYS_FCHMODAT, made, ".", dir.Mode)
		p.Close(made)
	}, unix.ENOENT)
}
