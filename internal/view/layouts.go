package view

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/rootfs"
)

// installMarkers show that a directory is one toolchain's installation and nothing else.
var installMarkers = []string{"pyvenv.cfg", "conda-meta", "pkg/tool", "lib/modules", "libexec/pyenv"}

// prefixParts are what the programs in any other PREFIX/bin may need from beside it.
var prefixParts = []string{"bin", "lib", "lib64", "libexec", "include", "share"}

// homebrewParts are where its kegs find each other. The rest of its etc, and its var, are the user's.
var homebrewParts = []string{"opt", "sbin", "etc/ca-certificates/cert.pem", "etc/openssl@3/cert.pem", "etc/openssl@3/openssl.cnf", "etc/fonts"}

// javaParts are the files, besides jars, that a Java application's launcher reads. Its other settings,
// such as Maven's conf/settings.xml and Gradle's init.d, can hold passwords.
var javaParts = []string{"conf/logging", "conf/groovy-starter.conf", "build.txt", "VERSION"}

// Installation returns the directory to share for a program: its toolchain's, if it is in one, or else "".
func Installation(program string) string {
	r := resolver{targets: map[string]linkTarget{}}
	if dir, _, err := r.resolve(filepath.Dir(program)); err == nil && filepath.IsAbs(program) && filepath.Base(dir) == "bin" && r.isInstallation(filepath.Dir(dir)) {
		return filepath.Dir(dir)
	}
	return ""
}

func (r *resolver) isInstallation(prefix string) bool {
	return prefix != "/" && slices.ContainsFunc(installMarkers, func(marker string) bool { return r.exists(prefix + "/" + marker) })
}

// addIfGoOrJDK shares an installation that holds nothing of the user's, and the links to it.
func (f *toolchainFinder) addIfGoOrJDK(prefix string, links []rootfs.Link) bool {
	if !f.exists(prefix+"/pkg/tool") && !f.exists(prefix+"/lib/jvm.cfg") {
		return false
	}
	f.addLinks(links)
	f.share(prefix)
	return true
}

// addIfKeg shares a Homebrew installation, if a path without links is in its Cellar. A keg finds its
// libraries through opt, and the kegs that they are in may have no program on PATH.
func (f *toolchainFinder) addIfKeg(real string) bool {
	prefix, _, found := strings.Cut(real, "/Cellar/")
	if !found || f.tooBroad(prefix) || !f.exists(prefix+"/opt") {
		return false
	}
	if f.once("homebrew", prefix) {
		f.shareParts(prefix, prefixParts...)
		f.shareParts(prefix, homebrewParts...)
		f.shareWithout(prefix+"/Cellar", "maven*/*/libexec/conf/settings.xml")
	}
	return true
}

// addIfJavaApplication shares the jars of a prefix that has some in its lib, as Maven's and Gradle's do.
func (f *toolchainFinder) addIfJavaApplication(prefix string) {
	if !f.holdsJars(prefix+"/lib") && filepath.Base(filepath.Dir(filepath.Dir(prefix))) != "candidates" { // SDKMAN's
		return
	}
	for _, name := range f.listStart(prefix, func(name string, kind uint8) bool { return kind == unix.DT_DIR && name[0] != '.' }) {
		if f.holdsOnlyJars(prefix + "/" + name) {
			f.shareParts(prefix, name)
		}
	}
	f.shareParts(prefix, javaParts...)
}

func (f *toolchainFinder) holdsJars(dir string) bool {
	return f.exists(dir) && len(f.listStart(dir, func(name string, _ uint8) bool { return strings.HasSuffix(name, ".jar") })) > 0
}

// holdsOnlyJars allows for their licences, and for a repository in Maven's layout.
func (f *toolchainFinder) holdsOnlyJars(dir string) bool {
	isOther := func(name string, _ uint8) bool {
		return name != "." && name != ".." && !slices.Contains([]string{".jar", ".license", ".txt"}, filepath.Ext(name))
	}
	return filepath.Base(dir) == "maven2" || f.holdsJars(dir) && len(f.listStart(dir, isOther)) == 0
}

// shareParts shares those parts of a directory without links that do not lead out of it.
func (f *toolchainFinder) shareParts(dir string, parts ...string) {
	for _, part := range parts {
		if real, _, err := f.resolve(dir + "/" + part); err == nil && (Within(real, dir) || withinAny(real, systemDirs...)) {
			f.share(dir + "/" + part)
		}
	}
}

// shareWithout shares a directory but for the files that match, by sharing everything around them.
func (f *toolchainFinder) shareWithout(path string, patterns ...string) {
	dir, links, err := f.resolve(path)
	if err != nil || f.plantable(links, dir) {
		return
	}
	f.addLinks(links)
	var secrets []string
	for _, pattern := range patterns {
		matches, _ := fs.Glob(os.DirFS(dir), pattern)
		for _, match := range matches {
			secrets = append(secrets, f.resolveMissing(dir+"/"+match))
		}
	}
	var around func(path string)
	around = func(path string) {
		if !slices.ContainsFunc(secrets, func(secret string) bool { return Within(secret, path) }) {
			f.share(path)
			return
		}
		for _, name := range f.list(path, func(name string, _ uint8) bool { return name != "." && name != ".." }) {
			if target, _ := f.readLink(path + "/" + name); target == "" {
				around(path + "/" + name)
			} else if _, links, err := f.resolve(path + "/" + name); err == nil {
				f.addLinks(links)
			}
		}
	}
	around(dir)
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
