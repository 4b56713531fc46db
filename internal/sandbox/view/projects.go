package view

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
)

// These bound what is looked at for a project's toolchains.
const (
	maxProjects   = 16
	maxWords      = 4096
	maxScripts    = 4
	maxScriptSize = 64 << 10
)

// scriptsOf gives the file that each task runner takes its commands from.
var scriptsOf = map[string]string{
	"make": "Makefile", "just": "justfile", "npm": "package.json", "yarn": "package.json", "pnpm": "package.json", "bun": "package.json",
}

func (b *builder) program() string {
	if len(b.caller.Command) == 0 {
		return ""
	}
	return b.caller.Command[0]
}

// startDir returns the host's directory that the command starts in, or else the nearest thing to it, or "".
func (b *builder) startDir() string {
	dir := b.policy.Workdir
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(b.Workdir, dir)
	}
	if cover := b.Covering(dir); cover != nil && cover.Kind >= Cwd {
		return b.ResolveMissing(hostpath.Rebase(filepath.Clean(dir), cover.Dest, cover.Source))
	}
	if !b.caller.Box {
		return b.caller.Cwd
	}
	if i := slices.IndexFunc(b.Mounts, func(m Mount) bool { return m.Kind >= Cwd && m.IsDir() }); i >= 0 {
		return b.Mounts[i].Source
	}
	return ""
}

// projectDirs returns the shared directories from the starting one upwards, and the top of each share.
func (b *builder) projectDirs() (dirs []string) {
	for dir := b.startDir(); b.inShare(dir); dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	for _, m := range b.Mounts {
		if m.Kind >= Cwd && m.IsDir() && len(dirs) < maxProjects && !slices.Contains(dirs, m.Source) {
			dirs = append(dirs, m.Source)
		}
	}
	return dirs
}

// addNamedToolchains shares those that the command names by a path, and each Python that its scripts do.
func (f *toolchainFinder) addNamedToolchains() {
	start, scripts := f.startDir(), 0
	for _, word := range f.words(f.caller.Command...) {
		if filepath.Base(filepath.Dir(word)) == "bin" {
			f.addNamedProgram(absolute(word, start))
		}
		script := scriptsOf[word]
		if strings.HasPrefix(word, "./") || strings.HasSuffix(word, ".sh") || word == f.program() && strings.Contains(word, "/") {
			script = word
		}
		if script == "" || scripts == maxScripts || !f.inShare(absolute(script, start)) {
			continue
		}
		scripts++
		for _, word := range f.words(string(hostpath.ReadRegularFile(absolute(script, start), maxScriptSize))) {
			if dir, name := filepath.Split(word); strings.HasSuffix(dir, "/bin/") {
				f.addIfVenv(absolute(dir+"..", start))
				f.addPython(absolute(dir+name, start))
			}
		}
	}
}

func absolute(path, dir string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join("/", dir, path)
}

// words splits commands roughly as a shell does, and spells out HOME.
func (b *builder) words(texts ...string) (words []string) {
	for _, text := range texts {
		if filepath.IsAbs(text) && strings.Contains(text, " ") { // it may be one path
			words = append(words, text)
		}
		for _, home := range []string{"$$HOME", "${HOME}", "$(HOME)", "$HOME"} {
			text = strings.ReplaceAll(text, home, "~")
		}
		for word := range strings.FieldsFuncSeq(strings.ReplaceAll(text, `~"/`, "~/"), func(r rune) bool { return strings.ContainsRune(" \t\n\"'`\\;&|()<>=!", r) }) {
			if len(words) == maxWords {
				return words
			}
			words = append(words, b.expandHome(strings.TrimPrefix(word, "@")))
		}
	}
	return words
}

// addNamedProgram shares the programs and libraries of a known kind of installation. The command is not
// trusted, so any other path stays out.
func (f *toolchainFinder) addNamedProgram(path string) {
	dir, links, err := f.Resolve(filepath.Dir(path))
	prefix := filepath.Dir(dir)
	if err != nil || hostpath.WithinAny(dir, systemDirs...) || !f.Exists(path) {
		return
	}
	switch {
	case f.Shows(dir) || f.inShare(dir):
		f.addIfVenv(prefix)
	case !f.leavesProject(links, dir) && !f.addIfKnownToolchain(dir, links):
		f.addPython(path)
	}
}
