package view

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// pythonParts are what an interpreter needs from its prefix.
var pythonParts = []string{"lib", "lib64", "include", "share/zoneinfo", "share/terminfo"}

// condaTLSParts are a conda environment's own certificate authorities.
var condaTLSParts = []string{"ssl/cacert.pem", "ssl/cert.pem", "ssl/openssl.cnf"}

// These bound the search for virtual environments, which every start pays for.
const (
	maxTopDirs    = 64
	maxNestedDirs = 256
)

// addProjectVenvs shares the Python of each virtual environment at the top of a project. Since uv
// replaces one whose Python is missing, the search goes deeper wherever uv could do that.
func (f *toolchainFinder) addProjectVenvs() {
	program := filepath.Base(f.program())
	mayRunUV := slices.ContainsFunc(f.Mounts, Mount.isWritable) || strings.HasPrefix(program, "uv")
	f.hasUV = program == "uv" || mayRunUV && f.isOnPath("uv")
	var subdirs []string
	for _, project := range f.projectDirs() {
		f.addDefaultVenv(project)
		subdirs = append(subdirs, f.subdirectories(project)...)
	}
	for _, dir := range subdirs[:min(len(subdirs), maxTopDirs)] {
		f.addIfVenv(dir)
	}
	if f.hasUV {
		f.addUVPythons()
		f.addNestedVenvs(subdirs)
	}
}

// addNestedVenvs looks for the environments of projects in and beneath dirs, nearest first.
func (f *toolchainFinder) addNestedVenvs(dirs []string) {
	for i := 0; i < min(len(dirs), maxNestedDirs); i++ {
		f.addDefaultVenv(dirs[i])
		if len(dirs) < maxNestedDirs && !f.seen["venv"+dirs[i]] {
			dirs = append(dirs, f.subdirectories(dirs[i])...)
		}
	}
}

// addDefaultVenv is for the environment that uv would use in a project.
func (f *toolchainFinder) addDefaultVenv(project string) {
	f.addIfVenv(project + "/.venv")
	if name := f.caller.Getenv("UV_PROJECT_ENVIRONMENT"); name != "" {
		f.addIfVenv(absolute(name, project))
	}
}

// subdirectories returns the paths of those that may be a virtual environment or hold one.
func (f *toolchainFinder) subdirectories(dir string) []string {
	paths := f.ListFirst(dir, func(name string, kind uint8) bool {
		return (kind == unix.DT_DIR || kind == unix.DT_UNKNOWN) && !slices.Contains([]string{".", "..", ".git", "node_modules", "__pycache__"}, name)
	})
	for i, name := range paths {
		paths[i] = dir + "/" + name
	}
	return paths
}

func (f *toolchainFinder) addIfVenv(dir string) {
	if !f.Exists(dir + "/pyvenv.cfg") {
		return
	}
	if real, _, err := f.Resolve(dir); err == nil && (f.inShare(real) || f.Shows(real)) {
		f.addVenvBase(real)
	} else if err == nil && f.hasUV && f.inShare(dir) {
		f.warn(event.VenvLinkLeadsOutside{Venv: dir, Target: real})
	}
}

// addVenvBase shares the Python that a virtual environment was made from.
func (f *toolchainFinder) addVenvBase(venv string) {
	if !f.isFirstVisit("venv", venv) {
		return
	}
	f.addPython(venv + "/bin/python")
	if home := venvHome(venv); home != "" {
		f.addPython(home + "/python3")
		f.addPython(home + "/python")
	}
	if real, _, err := f.Resolve(venv + "/bin/python"); err == nil && f.inShare(venv) && (!f.Shows(real) && !f.inShare(real) || f.isHidden(real)) && f.isOnPath("uv") {
		f.warn(event.VenvPythonNotShared{Venv: venv, Python: real})
	}
}

// addBaseOfTrustedVenv shares the base's other programs too, for an environment on PATH that no share holds.
func (f *toolchainFinder) addBaseOfTrustedVenv(venv string) {
	if f.inShare(venv) {
		return
	}
	if home := venvHome(venv); filepath.Base(home) == "bin" && f.Exists(home+"/python3") {
		f.addPathDir(home)
	}
}

// venvHome returns the directory of the Python that a virtual environment was made from, or "".
func venvHome(venv string) string {
	for line := range strings.Lines(string(hostpath.ReadRegularFile(venv+"/pyvenv.cfg", maxConfigSize))) {
		key, value, _ := strings.Cut(line, "=")
		if home := strings.TrimSpace(value); strings.TrimSpace(key) == "home" && filepath.IsAbs(home) {
			return home
		}
	}
	return ""
}

// addPython shares an interpreter and its libraries. A sandbox may have chosen the path, so it is
// believed only where there is a Python, and no link leads on from there.
func (f *toolchainFinder) addPython(path string) {
	real, links, err := f.Resolve(path)
	if err != nil {
		return
	}
	if hostpath.WithinAny(real, systemDirs...) || f.inShare(real) && f.inShare(filepath.Dir(real)) {
		f.addLinks(links)
		return
	}
	if filepath.Base(filepath.Dir(real)) != "bin" || !isPythonName(filepath.Base(real)) || !hostpath.IsExecutable(real) {
		return
	}
	prefix := filepath.Dir(filepath.Dir(real))
	libraries := f.standardLibraries(prefix)
	f.addLinks(links)
	f.share(real)
	switch {
	case len(libraries) == 0: // it uses the system's libraries
	case f.addIfKeg(real):
	case f.tooBroad(prefix) || filepath.Base(prefix) == ".local":
		f.shareParts(prefix, libraries...)
		for _, name := range f.List(prefix+"/lib", func(name string, _ uint8) bool { return strings.HasPrefix(name, "libpython") }) {
			f.shareParts(prefix, "lib/"+name)
		}
	default:
		f.shareParts(prefix, pythonParts...)
		f.shareParts(prefix, condaTLSParts...)
	}
}

func isPythonName(name string) bool {
	return slices.ContainsFunc([]string{"python", "pypy", "graalpy"}, func(kind string) bool {
		version, found := strings.CutPrefix(name, kind)
		return found && strings.Trim(version, "0123456789.tdm") == ""
	})
}

// standardLibraries returns a prefix's directories such as lib/python3.12.
func (f *toolchainFinder) standardLibraries(prefix string) (found []string) {
	for _, lib := range []string{"lib", "lib64"} {
		for _, name := range f.List(prefix+"/"+lib, func(name string, _ uint8) bool { return isPythonName(name) }) {
			found = append(found, lib+"/"+name)
		}
	}
	return found
}

// addUVPythons shares those that uv has installed. Where it could download subdirs, each is a mount in
// the private HOME, so that there is room beside them.
func (f *toolchainFinder) addUVPythons() {
	dir := cmp.Or(f.caller.Getenv("UV_PYTHON_INSTALL_DIR"), f.dataHome()+"/uv/python")
	if !filepath.IsAbs(dir) || !f.Exists(dir) {
		return
	}
	if dir != f.Home+"/.local/share/uv/python" || !f.mayHaveNetwork() {
		f.share(dir)
		f.ToolchainEnv = append(f.ToolchainEnv, "UV_PYTHON_INSTALL_DIR="+dir)
		return
	}
	if real, links, err := f.Resolve(dir); err == nil && !f.tooBroad(real) && !f.mayBePlantedLink(links, real) && !f.hasHiddenPart(real) {
		f.UVPythonDir = real
	}
	for _, name := range f.List(dir, func(name string, _ uint8) bool { return name[0] != '.' }) {
		f.share(dir + "/" + name)
	}
}

// addIfEnvironment shares only the programs and libraries of a virtual or conda environment, and the links to it.
func (f *toolchainFinder) addIfEnvironment(prefix string, links []rootfs.Link) bool {
	switch {
	case f.tooBroad(prefix):
		return false
	case f.Exists(prefix + "/pyvenv.cfg"):
		f.shareParts(prefix, "pyvenv.cfg")
		f.shareParts(prefix, prefixParts...)
		f.addVenvBase(prefix)
	case f.Exists(prefix + "/conda-meta"): // conda-meta, .condarc and etc can hold tokens
		f.shareParts(prefix, prefixParts...)
		f.shareParts(prefix, condaTLSParts...)
	default:
		return false
	}
	f.addLinks(links)
	return true
}

// addRegisteredCondaEnvironments is for a box, whose commands are not known when it starts.
func (f *toolchainFinder) addRegisteredCondaEnvironments() {
	for line := range strings.Lines(string(f.readSetting(f.hostHome + "/.conda/environments.txt"))) {
		if prefix, links, err := f.Resolve(strings.TrimSpace(line)); err == nil {
			f.addIfEnvironment(prefix, links)
		}
	}
}
