package view

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// toolchainVariables are the variables that pick a toolchain or say where it is.
var toolchainVariables = []string{
	"VIRTUAL_ENV", "PYENV_ROOT", "PYENV_VERSION", "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "NVM_DIR", "NVM_BIN",
	"NODENV_ROOT", "NODENV_VERSION", "RBENV_ROOT", "RBENV_VERSION", "ASDF_DATA_DIR", "RUSTUP_HOME",
	"RUSTUP_TOOLCHAIN", "GOROOT", "GOTOOLCHAIN", "JAVA_HOME", "DOTNET_ROOT", "ASDF_DIR", "MISE_ENV", "MISE_INSTALLS_DIR",
	"MISE_PLUGINS_DIR", "MISE_SHIMS_DIR", "UV_PYTHON", "UV_PROJECT_ENVIRONMENT", "MAVEN_HOME", "HOMEBREW_PREFIX",
}

// picksVersion reports whether a variable is like MISE_NODE_VERSION, ASDF_RUBY_VERSION or GOENV_VERSION.
func picksVersion(name string) bool {
	tool, found := strings.CutSuffix(name, "_VERSION")
	return found && (strings.HasPrefix(tool, "MISE_") || strings.HasPrefix(tool, "ASDF_") || strings.HasSuffix(tool, "ENV"))
}

// wellKnownPrograms are looked for in the system's directories, which are too large to scan.
var wellKnownPrograms = []string{"python3", "python", "node", "go", "cargo", "java", "ruby"}

type toolchainFinder struct {
	*builder
	seen map[string]bool
	// readsVersionFiles is set if some toolchain reads version files.
	readsVersionFiles bool
	// hasUV is set if uv is in the view and the command may run it.
	hasUV bool
}

func (b *builder) addToolchains() {
	f := toolchainFinder{builder: b, seen: map[string]bool{}}
	for _, dir := range filepath.SplitList(b.caller.Getenv("PATH")) {
		if filepath.IsAbs(dir) && !f.isOnWindowsDrive(filepath.Clean(dir)) {
			f.addPathDir(dir)
		}
	}
	for _, name := range toolchainVariables {
		value := b.caller.Getenv(name)
		if value == "" {
			continue
		}
		b.ToolchainEnv = append(b.ToolchainEnv, name+"="+value)
		if slices.Contains([]string{"VIRTUAL_ENV", "CONDA_PREFIX", "GOROOT", "JAVA_HOME"}, name) && filepath.IsAbs(value) && !f.isOnWindowsDrive(value+"/bin") {
			f.addPathDir(value + "/bin")
		}
	}
	for _, variable := range b.caller.Environ {
		if name, _, _ := strings.Cut(variable, "="); picksVersion(name) && !slices.Contains(toolchainVariables, name) {
			b.ToolchainEnv = append(b.ToolchainEnv, name+"="+b.caller.Getenv(name))
		}
	}
	f.addMise()
	f.addProjectVenvs()
	f.addNamedToolchains()
	if b.caller.Box {
		f.addRegisteredCondaEnvironments()
	}
	if f.readsVersionFiles {
		f.addVersionFiles()
	}
	if b.policy.Net == policy.NetNone {
		f.addDownloadedPackages()
	}
}

// isFirstVisit reports whether a task has not yet been done for this path, and notes that it now has.
func (f *toolchainFinder) isFirstVisit(task, path string) bool {
	first := !f.seen[task+path]
	f.seen[task+path] = true
	return first
}

func (f *toolchainFinder) share(path string) {
	real, links, err := f.Resolve(path)
	if err != nil || f.tooBroad(real) || f.mayBePlantedLink(links, real) {
		return
	}
	f.addLinks(links)
	if f.isFirstVisit("share", real) && !hostpath.WithinAny(real, systemDirs...) {
		_, _ = f.add(Toolchain, real, "") // what cannot be examined cannot be used
	}
}

// dirOnPath returns the directory without links in which PATH has a program, or "".
func (b *builder) dirOnPath(program string) string {
	if i := slices.IndexFunc(b.pathDirs, func(dir string) bool { return b.Exists(dir + "/" + program) }); i >= 0 {
		return b.pathDirs[i]
	}
	return ""
}

func (b *builder) isOnPath(program string) bool { return b.dirOnPath(program) != "" }

func (f *toolchainFinder) addPathDir(dir string) {
	dir = filepath.Clean(dir)
	real, links, err := f.Resolve(dir)
	if err != nil || f.tooBroad(real) || f.mayBePlantedLink(links, real) && filepath.Base(real) != "bin" {
		return
	}
	if f.leavesProject(links, real) && !hostpath.WithinAny(real, systemDirs...) {
		f.addIfKnownToolchain(real, links)
		return
	}
	f.addLinks(links)
	if !f.isFirstVisit("scan", real) {
		return
	}
	f.pathDirs = append(f.pathDirs, real)
	if hostpath.WithinAny(real, "/usr/bin", "/usr/sbin", "/bin", "/sbin") {
		f.followProgram(real + "/" + filepath.Base(f.program()))
		if filepath.Base(real) == "bin" {
			for _, name := range wellKnownPrograms {
				f.followProgram(real + "/" + name)
			}
		}
		return
	}
	f.addBinDir(real)
	if filepath.Base(real) == "shims" {
		return // shims are many, and all lead to the same manager
	}
	for _, name := range f.List(real, hostpath.OfType(unix.DT_LNK)) {
		f.followProgram(real + "/" + name)
	}
}

// followProgram shares the installation of the program that a link leads to.
func (f *toolchainFinder) followProgram(path string) {
	if target, _ := f.ReadLink(path); target == "" {
		return
	}
	real, links, err := f.Resolve(path)
	if err != nil {
		return
	}
	dir := filepath.Dir(real)
	if dir != filepath.Dir(path) && !hostpath.WithinAny(real, systemDirs...) {
		switch {
		case !hostpath.IsExecutable(real):
			return
		case f.leavesProject(links, real):
			f.followProjectLink(path, real, links)
			return
		case f.addIfKeg(real):
		case filepath.Base(dir) == "bin" && !f.tooBroad(dir):
			f.addBinDir(dir)
		case !f.mayBePlantedLink(links, real):
			f.share(real)
		}
	}
	f.addLinks(links)
}

// followProjectLink is followProgram for a link that a sandbox may have made. It can lead to a known
// toolchain or a compiled program, but not to the caller's own scripts, which can hold secrets.
func (f *toolchainFinder) followProjectLink(path, real string, links []rootfs.Link) {
	f.addPython(path)
	f.addIfKnownToolchain(filepath.Dir(real), links)
	for _, link := range links { // as in bin/npm, which leads on into lib
		if !f.inShare(link.Path) {
			f.addIfKnownToolchain(filepath.Dir(link.Path), links)
		}
	}
	if filepath.Base(filepath.Dir(real)) == "bin" && hostpath.IsELF(real) {
		f.addLinks(links)
		f.share(real)
	}
}

// addBinDir shares a directory of programs, without links, and what they need from around it.
func (f *toolchainFinder) addBinDir(dir string) {
	if !f.isFirstVisit("bin", dir) {
		return
	}
	f.share(dir)
	prefix := filepath.Dir(dir)
	if f.Exists(dir + "/rustup") {
		f.addRustup()
	}
	var parts []string
	switch name := filepath.Base(dir); {
	case f.Exists(prefix + "/pyvenv.cfg"):
		f.share(prefix)
		f.addVenvBase(prefix)
		f.addBaseOfTrustedVenv(prefix)
	case f.tooBroad(prefix) || hostpath.WithinAny(dir, systemDirs...):
	case f.addIfKeg(dir):
	case name == "shims":
		f.addShims(dir)
	case name != "bin" && name != "condabin":
	case filepath.Base(prefix) == ".local":
		parts = []string{"lib"} // its share/ is the user's data
	case isInstallation(&f.Resolver, prefix):
		f.share(prefix)
	default:
		parts = prefixParts
		f.addIfJavaApplication(prefix)
	}
	for _, part := range parts {
		f.share(prefix + "/" + part)
	}
}

// addDownloadedPackages lets a Go or Rust project build with no network, from what the caller has fetched.
// It is read-only, so with a network the tools are better off fetching into the private HOME.
func (f *toolchainFinder) addDownloadedPackages() {
	inProject := func(file string) bool {
		for dir := f.caller.Cwd; dir != "" && dir != "/"; dir = filepath.Dir(dir) {
			if f.Exists(dir + "/" + file) {
				return true
			}
		}
		return false
	}
	addAt := func(source, dest string) {
		if real, _, err := f.Resolve(source); err == nil && filepath.IsAbs(source) && !f.tooBroad(real) {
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
