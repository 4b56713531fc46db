package view

import (
	"cmp"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
)

// managerParts are what a version manager's shims need from beside them, besides its installs.
var managerParts = []string{"bin", "libexec", "plugins", "pyenv.d", "rbenv.d", "nodenv.d", "version", "versions"}

// versionFiles pick a toolchain for the directory that they are in and all beneath it.
var versionFiles = []string{
	".python-version", ".node-version", ".ruby-version", ".go-version", ".java-version", ".nvmrc", toolVersions,
	"rust-toolchain", "rust-toolchain.toml",
}

const toolVersions = ".tool-versions"

// addShims shares a version manager, from its directory of shims without links.
func (f *toolchainFinder) addShims(dir string) {
	f.readsVersionFiles = true
	prefix := filepath.Dir(dir)
	for _, part := range managerParts {
		f.share(prefix + "/" + part)
	}
	if f.Exists(prefix + "/installs") {
		f.addInstalls(prefix + "/installs")
		f.addAsdfSettings()
		// Each of mise's shims is a link to mise.
		if links := f.ListFirst(dir, hostpath.OfType(unix.DT_LNK)); len(links) > 0 {
			f.followProgram(dir + "/" + links[0])
		}
	}
}

// addInstalls shares the toolchains that mise or asdf has installed.
func (f *toolchainFinder) addInstalls(dir string) {
	if f.isFirstVisit("installs", dir) {
		f.shareWithoutCredentials(dir)
	}
}

// addAsdfSettings carries the one line of .asdfrc that picks versions. The others can be commands.
func (f *toolchainFinder) addAsdfSettings() {
	for line := range strings.Lines(string(f.readSetting(cmp.Or(f.caller.Getenv("ASDF_CONFIG_FILE"), f.hostHome+"/.asdfrc")))) {
		if strings.Join(strings.Fields(line), "") == "legacy_version_file=yes" && f.isFirstVisit("asdfrc", "") {
			f.addSettingsFile("asdfrc", "legacy_version_file = yes\n")
			f.addSettingsVariable("ASDF_CONFIG_FILE", "asdfrc")
		}
	}
}

// addRustup shares rustup's toolchains. CARGO_HOME stays out: it holds credentials.
func (f *toolchainFinder) addRustup() {
	f.readsVersionFiles = true
	f.share(cmp.Or(f.caller.Getenv("RUSTUP_HOME"), f.hostHome+"/.rustup"))
}

// addVersionFiles shares those above the project and in HOME, or a version manager would fall back to its default.
func (f *toolchainFinder) addVersionFiles() {
	paths := []string{f.hostHome + "/" + toolVersions}
	for dir := f.startDir(); dir != "" && dir != "/"; dir = filepath.Dir(dir) {
		if f.inShare(dir) {
			continue
		}
		for _, name := range versionFiles {
			paths = append(paths, dir+"/"+name)
		}
	}
	for _, path := range paths {
		if f.isVersionFile(path) {
			_, _ = f.add(Toolchain, path, "")
		}
	}
}

// isVersionFile believes a link only if it leads to a file of that name, as into a repository of dotfiles.
func (f *toolchainFinder) isVersionFile(path string) bool {
	real, _, err := f.Resolve(path)
	return err == nil && strings.HasSuffix(real, strings.TrimPrefix(filepath.Base(path), ".")) && hostpath.IsRegularFile(real)
}
