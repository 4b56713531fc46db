package view

import (
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
)

// credentialFiles are where tools keep passwords and tokens inside their own installation. Each pattern
// begins with the tool's name and version, as in Homebrew's Cellar and in the installs of mise and asdf.
// Of other installations, layouts.go shares only the parts that it knows.
var credentialFiles = []string{
	"maven*/*/conf/settings.xml", "maven*/*/*/conf/settings.xml", "gradle*/*/init.d/*.gradle*", "gradle*/*/*/init.d/*.gradle*",
	"node*/*/etc/npmrc", "python*/*/pip.conf", "python*/*/.condarc",
}

// shareWithoutCredentials shares a directory of installations. It leaves out their credentialFiles by
// sharing everything around those.
func (f *toolchainFinder) shareWithoutCredentials(path string) {
	dir, links, err := f.Resolve(path)
	if err != nil || f.mayBePlantedLink(links, dir) {
		return
	}
	f.addLinks(links)
	var secrets []string
	tools := f.List(dir, hostpath.AnyChild)
	for _, pattern := range credentialFiles {
		if tool, _, _ := strings.Cut(pattern, "*"); !slices.ContainsFunc(tools, func(name string) bool { return strings.HasPrefix(name, tool) }) {
			continue // spares a listing
		}
		matches, _ := fs.Glob(os.DirFS(dir), pattern)
		for _, match := range matches {
			secrets = append(secrets, f.ResolveMissing(dir+"/"+match))
		}
	}
	if len(secrets) > 0 && !f.isHidden(dir) {
		f.PartlyShared = append(f.PartlyShared, dir)
	}
	var around func(path string)
	around = func(path string) {
		if !slices.ContainsFunc(secrets, func(secret string) bool { return hostpath.Within(secret, path) }) {
			f.share(path)
			return
		}
		for _, name := range f.List(path, hostpath.AnyChild) {
			if target, _ := f.ReadLink(path + "/" + name); target == "" {
				around(path + "/" + name)
			} else if _, links, err := f.Resolve(path + "/" + name); err == nil {
				f.addLinks(links)
			}
		}
	}
	around(dir)
}
