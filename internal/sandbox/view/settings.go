package view

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// SettingsDir is where a sandbox with mounts has its [View.Settings]. No share can cover it by accident.
const SettingsDir = "/.lockrun"

const maxConfigSize = 1 << 20

// settings are the parts of the caller's configuration that hold no credentials. They are copied, since
// the files that they come from can hold some.
type settings struct {
	// files and variables have paths that are relative to the settings directory.
	files     []rootfs.File
	variables []pathVariable
	git       []gitSetting
	// bundles are the caller's files of certificates.
	bundles []Bundle
	// netLog is the path of --net-log, without links.
	netLog string
}

type pathVariable struct {
	name  string
	paths []string
}

// Settings returns the files to put in dir, and the variables that lead to them.
func (v *View) Settings(dir string) (files []rootfs.File, variables []string) {
	for _, file := range v.settings.files {
		file.Path = dir + "/" + file.Path
		files = append(files, file)
	}
	for _, variable := range v.settings.variables {
		text := variable.name + "="
		for i, path := range variable.paths {
			if i > 0 {
				text += ":"
			}
			if path[0] != '/' {
				text += dir + "/"
			}
			text += path
		}
		variables = append(variables, text)
	}
	return files, variables
}

func (b *builder) addSettingsFile(name, content string) {
	b.settings.files = append(b.settings.files, rootfs.File{Path: name, Content: content})
}

func (b *builder) addSettingsVariable(name string, paths ...string) {
	b.settings.variables = append(b.settings.variables, pathVariable{name, paths})
}

// addSettingsMount keeps the settings out of a root filesystem's layer, which may become an image.
func (b *builder) addSettingsMount() {
	if b.caller.Root != nil && (len(b.settings.files)+len(b.settings.git)+len(b.Driver.links) > 0 || b.policy.ReadsHTTP()) {
		b.Mounts = append(b.Mounts, Mount{Kind: Private, Dest: SettingsDir, Mode: unix.S_IFDIR | 0o755})
	}
}

// readSetting returns the content of one of the caller's files, unless --hide takes it away.
func (b *builder) readSetting(path string) []byte {
	if len(b.policy.Hide) > 0 && b.isHidden(b.ResolveMissing(path)) {
		return nil
	}
	return hostpath.ReadRegularFile(path, maxConfigSize)
}

// hiddenPaths returns the host's paths, without links, that --hide takes away. It can name one as the host
// does, or as the sandbox does.
func (b *builder) hiddenPaths() (paths []string) {
	for _, path := range b.patterns.literalHides {
		paths = append(paths, b.ResolveMissing(path))
		if cover := b.Covering(path); cover != nil && cover.showsHost() && cover.Source != cover.Dest {
			paths = append(paths, b.ResolveMissing(hostpath.Rebase(path, cover.Dest, cover.Source)))
		}
	}
	return paths
}

func (b *builder) isHidden(real string) bool {
	return hostpath.WithinAny(real, b.hidden...) || b.patterns.hides(real)
}

// hasHiddenPart reports whether --hide takes away a directory without links, or anything in it.
func (b *builder) hasHiddenPart(real string) bool {
	return b.isHidden(real) || slices.ContainsFunc(b.hidden, func(hidden string) bool { return hostpath.Within(hidden, real) })
}
