package view

import (
	"bytes"
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// locatorNames are the variables that pick a toolchain or say where it is.
var locatorNames = []string{
	"VIRTUAL_ENV", "PYENV_ROOT", "PYENV_VERSION", "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "NVM_DIR", "NVM_BIN",
	"NODENV_ROOT", "NODENV_VERSION", "RBENV_ROOT", "RBENV_VERSION", "ASDF_DATA_DIR", "RUSTUP_HOME",
	"RUSTUP_TOOLCHAIN", "GOROOT", "GOTOOLCHAIN", "JAVA_HOME", "DOTNET_ROOT",
}

// installMarkers show that a directory is one toolchain's installation and nothing else.
var installMarkers = []string{"pyvenv.cfg", "conda-meta", "pkg/tool", "lib/modules", "libexec/pyenv"}

// prefixParts are what the programs in any other PREFIX/bin may need from beside it.
var prefixParts = []string{"bin", "lib", "lib64", "libexec", "include", "share"}

// managerParts are what a version manager's shims need from beside them.
var managerParts = []string{"bin", "libexec", "plugins", "pyenv.d", "rbenv.d", "nodenv.d", "version", "versions", "installs"}

// versionFiles pick a toolchain for the directory that they are in and all beneath it.
var versionFiles = []string{
	".python-version", ".node-version", ".ruby-version", ".tool-versions", "rust-toolchain", "rust-toolchain.toml",
}

// wellKnownPrograms are looked for in the system's directories, which are too large to scan.
var wellKnownPrograms = []string{"python3", "python", "node", "go", "cargo", "java", "ruby"}

type toolchainFinder struct {
	*builder
	seen map[string]bool
	// managed: some toolchain reads version files.
	managed bool
}

func (b *builder) addToolchains() {
	f := toolchainFinder{builder: b, seen: map[string]bool{}}
	for _, dir := range filepath.SplitList(b.caller.Getenv("PATH")) {
		if filepath.IsAbs(dir) {
			f.addPathDir(dir)
		}
	}
	for _, name := range locatorNames {
		value := b.caller.Getenv(name)
		if value == "" {
			continue
		}
		b.Locators = append(b.Locators, name+"="+value)
		if slices.Contains([]string{"VIRTUAL_ENV", "CONDA_PREFIX", "GOROOT", "JAVA_HOME"}, name) && filepath.IsAbs(value) {
			f.addPathDir(value + "/bin")
		}
	}
	// A program named by its path gets its toolchain only where the sandbox sees it anyway.
	if program := b.caller.Program; strings.Contains(program, "/") {
		if !filepath.IsAbs(program) {
			program = filepath.Join(b.caller.Cwd, program)
		}
		if dir, _, err := b.resolve(filepath.Dir(program)); err == nil && b.Shows(dir) && b.exists(filepath.Dir(dir)+"/pyvenv.cfg") {
			f.addVenvBase(filepath.Dir(dir))
		}
	}
	if f.managed {
		f.addVersionFiles()
	}
	if b.policy.Net == policy.NetNone {
		f.addDownloadedPackages()
	}
}

// once reports whether this is the first time that a task is met.
func (f *toolchainFinder) once(task, path string) bool {
	first := !f.seen[task+path]
	f.seen[task+path] = true
	return first
}

func (f *toolchainFinder) share(path string) {
	real, links, err := f.resolve(path)
	if err != nil || f.tooBroad(real) || f.plantable(links, real) {
		return
	}
	f.addLinks(links)
	if f.once("share", real) && !withinAny(real, systemDirs...) {
		_, _ = f.add(Toolchain, real, "") // what cannot be examined cannot be used
	}
}

// plantable reports whether one of the links to real leaves a tree that an earlier sandbox may have written.
func (f *toolchainFinder) plantable(links []rootfs.Link, real string) bool {
	return slices.ContainsFunc(links, func(link rootfs.Link) bool {
		return slices.ContainsFunc(f.Mounts, func(m Mount) bool {
			return m.Kind >= Cwd && Within(link.Path, m.Source) && !Within(real, m.Source)
		})
	})
}

func (f *toolchainFinder) addPathDir(dir string) {
	dir = filepath.Clean(dir)
	real, links, err := f.resolve(dir)
	if err != nil || f.tooBroad(real) || f.plantable(links, real) && filepath.Base(real) != "bin" {
		return
	}
	f.addLinks(links)
	if !f.once("scan", real) {
		return
	}
	if withinAny(real, "/usr/bin", "/usr/sbin", "/bin", "/sbin") {
		f.followProgram(real + "/" + filepath.Base(f.caller.Program))
		if filepath.Base(real) == "bin" {
			for _, name := range wellKnownPrograms {
				f.followProgram(real + "/" + name)
			}
		}
		return
	}
	f.addBinDir(real)
	if filepath.Base(real) == "shims" {
		return // they are scripts, and many
	}
	for _, name := range f.list(real, ofKind(unix.DT_LNK)) {
		f.followProgram(real + "/" + name)
	}
}

// followProgram shares the installation of the program that a link leads to.
func (f *toolchainFinder) followProgram(path string) {
	if target, _ := f.readLink(path); target == "" {
		return
	}
	real, links, err := f.resolve(path)
	if err != nil {
		return
	}
	dir := filepath.Dir(real)
	if dir != filepath.Dir(path) && !withinAny(real, systemDirs...) {
		program := Mount{Source: real}
		if program.stat() != nil || program.Mode&unix.S_IFMT != unix.S_IFREG || program.Mode&0o111 == 0 {
			return
		}
		if filepath.Base(dir) == "bin" && !f.tooBroad(dir) {
			f.addBinDir(dir)
		} else if !f.plantable(links, real) {
			f.share(real)
		}
	}
	f.addLinks(links)
}

// addBinDir shares a directory of programs, without links, and what they need from around it.
func (f *toolchainFinder) addBinDir(dir string) {
	if !f.once("bin", dir) {
		return
	}
	f.share(dir)
	prefix := filepath.Dir(dir)
	if f.exists(dir + "/rustup") {
		f.addRustup()
	}
	var parts []string
	switch name := filepath.Base(dir); {
	case f.exists(prefix + "/pyvenv.cfg"):
		f.share(prefix)
		f.addVenvBase(prefix)
	case f.tooBroad(prefix) || withinAny(dir, systemDirs...):
	case name == "shims":
		f.managed, parts = true, managerParts
	case name != "bin" && name != "condabin":
	case filepath.Base(prefix) == ".local":
		parts = []string{"lib"} // its share/ is the user's data
	case slices.ContainsFunc(installMarkers, func(marker string) bool { return f.exists(prefix + "/" + marker) }):
		f.share(prefix)
	default:
		parts = prefixParts
	}
	for _, part := range parts {
		f.share(prefix + "/" + part)
	}
}

// addVenvBase shares the Python that a virtual environment was made from.
func (f *toolchainFinder) addVenvBase(venv string) {
	for line := range bytes.Lines(ReadRegular(venv+"/pyvenv.cfg", maxConfigSize)) {
		key, value, _ := strings.Cut(string(line), "=")
		if strings.TrimSpace(key) != "home" {
			continue
		}
		// The file may be a sandbox's work, so it is believed only where there is a Python.
		home := strings.TrimSpace(value)
		if real, _, err := f.resolve(home); err == nil && filepath.Base(real) == "bin" && f.exists(real+"/python3") {
			f.addPathDir(home)
		}
	}
	f.followProgram(venv + "/bin/python")
}

// addRustup shares rustup's toolchains. CARGO_HOME stays out: it holds credentials.
func (f *toolchainFinder) addRustup() {
	f.managed = true
	f.share(cmp.Or(f.caller.Getenv("RUSTUP_HOME"), f.hostHome+"/.rustup"))
}

// addVersionFiles shares those above the working directory, or a version manager would fall back to its default.
func (f *toolchainFinder) addVersionFiles() {
	for dir := f.caller.Cwd; dir != "" && dir != "/"; dir = filepath.Dir(dir) {
		for _, name := range versionFiles {
			if target, err := f.readLink(dir + "/" + name); err == nil && target == "" {
				_, _ = f.add(Toolchain, dir+"/"+name, "")
			}
		}
	}
}

// addDownloadedPackages lets a Go or Rust project build with no network, from what the caller has fetched.
// It is read-only, so with a network the tools are better off fetching into the private HOME.
func (f *toolchainFinder) addDownloadedPackages() {
	inProject := func(file string) bool {
		for dir := f.caller.Cwd; dir != "" && dir != "/"; dir = filepath.Dir(dir) {
			if f.exists(dir + "/" + file) {
				return true
			}
		}
		return false
	}
	addAt := func(source, dest string) {
		if real, _, err := f.resolve(source); err == nil && filepath.IsAbs(source) && !f.tooBroad(real) {
			_, _ = f.add(Toolchain, real, filepath.Join(f.Home, dest))
		}
	}
	getenv := f.caller.Getenv
	if inProject("go.sum") {
		gopath, _, _ := strings.Cut(cmp.Or(getenv("GOPATH"), f.hostHome+"/go"), ":")
		addAt(cmp.Or(getenv("GOMODCACHE"), gopath+"/pkg/mod"), "go/pkg/mod")
	}
	if inProject("Cargo.lock") {
		addAt(cmp.Or(getenv("CARGO_HOME"), f.hostHome+"/.cargo")+"/registry", ".cargo/registry")
	}
}
