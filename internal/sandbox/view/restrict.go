package view

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
)

// restrict narrows the mounts: --read inside --write, --hide, and what lockrun keeps for itself.
// Each applies at every place where the path is visible.
func (b *builder) restrict() error {
	if err := b.refuseUnenforced(); err != nil {
		return err
	}
	for _, m := range slices.Clone(b.Mounts) {
		if m.Kind == Read {
			// A read-only alias of a whole writable path is only a second view of it.
			b.mountWhereverShown(Read, m.Source, func(outer Mount) bool {
				return outer.isWritable() && (m.Dest == m.Source || m.Source != outer.Source)
			})
		}
	}
	for _, dir := range b.caller.Protect {
		if err := b.protect(dir); err != nil {
			return fmt.Errorf("protect %s from the sandbox: %w", dir, err)
		}
	}
	for _, dir := range b.caller.Conceal {
		if err := b.conceal(dir); err != nil {
			return fmt.Errorf("hide %s from the sandbox: %w", dir, err)
		}
	}
	for _, path := range b.patterns.literalHides {
		if inRoot := b.maskInRoot(path); inRoot && !b.Exists(path) && b.Covering(path) == nil {
			continue
		}
		if err := b.hide(path, b.caller.Pinned); err != nil {
			return fmt.Errorf("--hide %s: %w", path, err)
		}
	}
	if err := b.coverMatches(); err != nil {
		return err
	}
	b.protectPolicyFiles()
	if b.caller.Repo != nil {
		if err := b.protectGit(); err != nil {
			return err
		}
	}
	if b.caller.HideSockets {
		b.hideSocketsInCwd()
	}
	// This comes last, since it adds writable mounts, which must go only where a path is still writable.
	b.sortAndPrune()
	for _, m := range slices.Clone(b.Mounts) {
		if m.Kind >= Cow {
			b.makeParentsUnmovable(m.Dest)
		}
	}
	if b.caller.Repo != nil {
		b.pinGitDir()
	}
	b.sortAndPrune()
	return nil
}

// mountWhereverShown adds a mount of a kind at each place where a chosen mount shows the host path real.
func (b *builder) mountWhereverShown(kind Kind, real string, chosen func(Mount) bool) {
	for _, outer := range slices.Clone(b.Mounts) {
		if !outer.showsHost() || !chosen(outer) || !hostpath.Within(real, outer.Source) {
			continue
		}
		m := Mount{Kind: kind, Source: real, Dest: hostpath.Rebase(real, outer.Source, outer.Dest)}
		if cover := b.Covering(m.Dest); cover.showsHost() && hostpath.Rebase(m.Dest, cover.Dest, cover.Source) == real && m.stat() == nil {
			b.Mounts = append(b.Mounts, m)
		}
	}
}

// makeParentsUnmovable makes a mount of each directory between a writable mount and dest. A mount cannot be renamed,
// so the command cannot move dest aside and put its own in that place.
func (b *builder) makeParentsUnmovable(dest string) {
	for dir := filepath.Dir(dest); dir != "/"; dir = filepath.Dir(dir) {
		if outer := b.Covering(dir); outer != nil && outer.Kind == Write && outer.Dest != dir {
			pinned := *outer
			pinned.Source, pinned.Dest = hostpath.Rebase(dir, outer.Dest, outer.Source), dir
			if pinned.IsPin = true; b.Exists(pinned.Source) {
				b.Mounts = append(b.Mounts, pinned)
			}
		}
	}
}

func (b *builder) protect(dir string) error {
	if !slices.ContainsFunc(b.Mounts, Mount.isWritable) {
		return nil
	}
	// It must exist to be mounted, or the command could make it. If lockrun cannot, neither can the command.
	if os.MkdirAll(dir, 0o700) != nil {
		return nil //nolint:nilerr // see above
	}
	b.ClearCache()
	real, _, err := b.Resolve(dir)
	if err != nil {
		return err
	}
	b.mountWhereverShown(Read, real, Mount.isWritable)
	for i, m := range b.Mounts {
		if m.Kind >= Write && hostpath.Within(m.Source, real) {
			b.Mounts[i].Kind, b.Mounts[i].Protected = Read, true
		}
	}
	return nil
}

// conceal hides a directory in every share around it. A box's socket there would let the command out.
func (b *builder) conceal(dir string) error {
	real := b.ResolveMissing(dir)
	for _, m := range b.Mounts {
		if m.Kind >= Write && m.Kind != Hidden && hostpath.Within(m.Source, real) {
			return fmt.Errorf("it holds the shared path %s", m.Source)
		}
	}
	if !slices.ContainsFunc(b.Mounts, func(m Mount) bool {
		return m.showsHost() && (hostpath.Within(real, m.Source) || hostpath.Within(m.Source, real))
	}) {
		return nil
	}
	if os.MkdirAll(dir, 0o700) != nil { // as in protect
		return nil //nolint:nilerr // nothing can be stored there
	}
	b.ClearCache()
	err := b.hide(dir, nil)
	for i, m := range b.Mounts {
		if m.Kind == Hidden && m.Source == real {
			b.Mounts[i].Protected = true
		}
	}
	return err
}

// maskInRoot hides a path of the sandbox's own root, if that has it.
func (b *builder) maskInRoot(path string) bool {
	if dir := b.policy.Rootfs; dir != "" && hostpath.Within(path, dir) {
		path = hostpath.Rebase(path, dir, "/")
	}
	if b.caller.Root == nil {
		return false
	}
	real := b.caller.Root.Resolve(path) // a box can change the links on the way
	if real != "" {
		b.Masked = append(b.Masked, real)
	}
	return real != ""
}

// hide takes a path as the host names it, or as the sandbox does.
func (b *builder) hide(path string, pinned map[string]string) error {
	hostPaths := []string{path}
	if cover := b.Covering(path); cover != nil && cover.showsHost() && cover.Source != cover.Dest {
		hostPaths = append(hostPaths, hostpath.Rebase(path, cover.Dest, cover.Source))
	}
	var missing error
	found := false
	for _, hostPath := range hostPaths {
		real, _, err := b.Resolve(hostPath)
		if _, known := pinned[hostPath]; err != nil && !known {
			missing = err
			continue
		}
		if err == nil {
			err = Pin(pinned, hostPath, real)
		}
		if err != nil {
			return err
		}
		found = true
		b.mountWhereverShown(Hidden, real, func(Mount) bool { return true })
		b.dropDefaultsIn(real)
	}
	if found {
		return nil
	}
	return missing
}

// dropDefaultsIn takes away what is shared unasked at or beneath a hidden path.
func (b *builder) dropDefaultsIn(real string) {
	b.Mounts = slices.DeleteFunc(b.Mounts, func(m Mount) bool {
		return m.Kind <= Cwd && m.showsHost() && hostpath.Within(m.Source, real)
	})
}

// hideSocketsInCwd looks at the top of the directory only: a walk would cost time in proportion to the tree.
func (b *builder) hideSocketsInCwd() {
	isCwd := func(m Mount) bool { return m.Kind == Cwd }
	if !slices.ContainsFunc(b.Mounts, isCwd) {
		return
	}
	for _, name := range b.List(b.caller.Cwd, hostpath.OfType(unix.DT_SOCK)) {
		if path := filepath.Join(b.caller.Cwd, name); isCwd(*b.Covering(path)) {
			b.mountWhereverShown(Hidden, path, isCwd)
		}
	}
}
