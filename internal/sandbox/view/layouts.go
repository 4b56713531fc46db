package view

import (
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// installMarkers show that a directory is one toolchain's installation and nothing else.
var installMarkers = []string{"pyvenv.cfg", "conda-meta", "pkg/tool", "lib/modules", "libexec/pyenv"}

// prefixParts are what the programs in any other PREFIX/bin may need from beside it.
var prefixParts = []string{"bin", "lib", "lib64", "libexec", "include", "share"}

// interpreters show that a prefix is a language's installation, as nvm and rbenv make them.
var interpreters = []string{"bin/node", "bin/ruby", "bin/perl", "bin/php"}

// homebrewParts are where its kegs find each other. The rest of its etc, and its var, are the user's.
var homebrewParts = []string{"opt", "sbin", "etc/ca-certificates/cert.pem", "etc/openssl@3/cert.pem", "etc/openssl@3/openssl.cnf", "etc/fonts"}

// javaParts are the files, besides jars, that a Java application's launcher reads. Its other settings,
// such as Maven's conf/settings.xml and Gradle's init.d, can hold passwords.
var javaParts = []string{"conf/logging", "conf/toolchains.xml", "conf/groovy-starter.conf", "build.txt", "VERSION"}

// Installation returns the directory to share for a program: its toolchain's, if it is in one, or else "".
func Installation(program string) string {
	var r hostpath.Resolver
	if dir, _, err := r.Resolve(filepath.Dir(program)); err == nil && filepath.IsAbs(program) && filepath.Base(dir) == "bin" && isInstallation(&r, filepath.Dir(dir)) {
		return filepath.Dir(dir)
	}
	return ""
}

func isInstallation(r *hostpath.Resolver, prefix string) bool {
	return prefix != "/" && slices.ContainsFunc(installMarkers, func(marker string) bool { return r.Exists(prefix + "/" + marker) })
}

// addIfKnownToolchain is for a directory of programs, without links, that a sandbox may have chosen. It
// shares the toolchain there, and the links to it, only if it is of a kind whose settings can be left out.
func (f *toolchainFinder) addIfKnownToolchain(bin string, links []rootfs.Link) bool {
	prefix := filepath.Dir(bin)
	has := func(part string) bool { return f.Exists(prefix + "/" + part) }
	switch {
	case filepath.Base(bin) != "bin" || f.tooBroad(prefix) || filepath.Base(prefix) == ".local":
		return false
	case f.addIfEnvironment(prefix, links), f.addIfKeg(bin):
	case has("bin/go") && has("pkg/tool"), has("bin/java") && has("lib/modules"):
		f.share(prefix)
	case has("bin/rustup"):
		f.shareParts(prefix, "bin")
		f.addRustup()
	case slices.ContainsFunc(interpreters, has):
		f.shareParts(prefix, prefixParts...)
	case has("bin/mvn"), has("bin/gradle"):
		f.shareParts(prefix, "bin", "lib")
		f.addIfJavaApplication(prefix)
	default:
		return false
	}
	f.addLinks(links)
	return true
}

// addIfKeg shares a Homebrew installation, if a path without links is in its Cellar. A keg finds its
// libraries through opt, and the kegs that they are in may have no program on PATH.
func (f *toolchainFinder) addIfKeg(real string) bool {
	prefix, _, found := strings.Cut(real, "/Cellar/")
	if !found || f.tooBroad(prefix) || !f.Exists(prefix+"/opt") {
		return false
	}
	if f.isFirstVisit("homebrew", prefix) {
		f.shareParts(prefix, prefixParts...)
		f.shareParts(prefix, homebrewParts...)
		f.shareWithoutCredentials(prefix + "/Cellar")
	}
	return true
}

// addIfJavaApplication shares the jars of a prefix that has some in its lib, as Maven's and Gradle's do.
func (f *toolchainFinder) addIfJavaApplication(prefix string) {
	if !f.holdsJars(prefix+"/lib") && filepath.Base(filepath.Dir(filepath.Dir(prefix))) != "candidates" { // SDKMAN's
		return
	}
	for _, name := range f.ListFirst(prefix, func(name string, kind uint8) bool { return kind == unix.DT_DIR && name[0] != '.' }) {
		if f.holdsOnlyJars(prefix + "/" + name) {
			f.shareParts(prefix, name)
		}
	}
	f.shareParts(prefix, javaParts...)
}

func (f *toolchainFinder) holdsJars(dir string) bool {
	return f.Exists(dir) && len(f.ListFirst(dir, func(name string, _ uint8) bool { return strings.HasSuffix(name, ".jar") })) > 0
}

// holdsOnlyJars allows for their licences, and for a repository in Maven's layout.
func (f *toolchainFinder) holdsOnlyJars(dir string) bool {
	isOther := func(name string, _ uint8) bool {
		return name != "." && name != ".." && !slices.Contains([]string{".jar", ".license", ".txt"}, filepath.Ext(name))
	}
	return filepath.Base(dir) == "maven2" || f.holdsJars(dir) && len(f.ListFirst(dir, isOther)) == 0
}

// shareParts shares those parts of a directory without links that do not lead out of it.
func (f *toolchainFinder) shareParts(dir string, parts ...string) {
	for _, part := range parts {
		if real, _, err := f.Resolve(dir + "/" + part); err == nil && (hostpath.Within(real, dir) || hostpath.WithinAny(real, systemDirs...)) {
			f.share(dir + "/" + part)
		}
	}
}

// isOnWindowsDrive reports whether a directory of PATH is one that WSL adds. Those hold Windows's
// programs, and are slow to read.
func (f *toolchainFinder) isOnWindowsDrive(dir string) bool {
	rest, found := strings.CutPrefix(dir, "/mnt/")
	drive, _, _ := strings.Cut(rest, "/")
	if !found || len(drive) != 1 || drive[0] < 'a' || drive[0] > 'z' {
		return false
	}
	// Any Linux can have a disk at /mnt/d.
	name := filepath.Base(dir)
	return name != "bin" && name != "shims" || f.caller.Getenv("WSL_DISTRO_NAME") != "" || strings.Contains(f.caller.Getenv("PATH"), "/mnt/c/")
}
