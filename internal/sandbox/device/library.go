package device

import (
	"debug/elf"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
)

// Library is a shared library of a driver's.
type Library struct {
	// Share has a Dest only if a CDI spec gives one.
	policy.Share
	// Names are all those that a program may ask for it by, such as libcuda.so.1.
	Names []string
}

// SystemLibraryDirs are where the distributions' dynamic linkers look even without a cache, the most specific first.
func SystemLibraryDirs() []string {
	triplet := map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}[runtime.GOARCH]
	return []string{filepath.Join("/usr/lib", triplet), filepath.Join("/lib", triplet), "/usr/lib64", "/lib64", "/usr/lib", "/lib"}
}

func isLibraryName(name string) bool {
	return strings.HasPrefix(name, "lib") && (strings.HasSuffix(name, ".so") || strings.Contains(name, ".so."))
}

// readLibrary returns a library's soname, if it has one. A 32-bit twin has the same, so it is told apart as foreign.
func readLibrary(path string) (soname []string, isForeign bool) {
	if !hostpath.IsRegularFile(path) {
		return nil, true
	}
	file, err := elf.Open(path)
	if err != nil {
		return nil, false
	}
	defer file.Close()
	soname, _ = file.DynString(elf.DT_SONAME)
	return soname, file.Class != elf.ELFCLASS64
}

// addLibrary gives a library the names that ldconfig would, and those of the host's links beside it.
// It reports whether the file is a library for this machine.
func (f *finder) addLibrary(file policy.Share) bool {
	name := filepath.Base(file.Source)
	if file.Dest != "" {
		name = filepath.Base(file.Dest)
	}
	if !isLibraryName(name) {
		return false
	}
	names, isForeign := readLibrary(file.Source)
	if isForeign {
		return false
	}
	real, _ := hostpath.Trace(file.Source)
	names = slices.Concat(names, []string{name}, f.linksIn(filepath.Dir(file.Source))[real])
	if stem, _, _ := strings.Cut(name, ".so"); stem == "libcuda" { // programs open both, and a host may lack the second
		names = append(names, "libcuda.so.1", "libcuda.so")
	}
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !isLibraryName(name) || strings.Contains(name, "/") })
	f.Libraries = append(f.Libraries, Library{file, names})
	return true
}

// linksIn returns the names of a directory's links to libraries, by the real path that they lead to.
func (f *finder) linksIn(dir string) map[string][]string {
	if f.links[dir] == nil {
		f.links[dir] = map[string][]string{}
		var resolver hostpath.Resolver
		for _, name := range resolver.List(dir, hostpath.OfType(unix.DT_LNK)) {
			real, _, _ := resolver.Resolve(dir + "/" + name)
			f.links[dir][real] = append(f.links[dir][real], name)
		}
	}
	return f.links[dir]
}
