package view

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/user"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/project/gitconfig"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// maxGitFiles bounds the includes, which can form a cycle.
const maxGitFiles = 256

// gitSetting is an entry of the sandbox's git config.
type gitSetting struct {
	gitconfig.Entry
	// namesCopy is set if the value is a file in the settings directory.
	namesCopy bool
	// included is the content of an includeIf. Git evaluates the condition, for each repository.
	included []gitSetting
}

type gitReader struct {
	*builder
	filesRead int
	// signs is set if some entry asks for signatures.
	signs bool
}

// addGitSettings takes what decides which files git commits, and how, from the caller's system and
// global config. The rest stays out: it can hold credentials.
func (b *builder) addGitSettings() {
	if b.caller.Root != nil && !slices.ContainsFunc(b.Mounts, Mount.isWritable) {
		return // nothing that is committed there reaches the host
	}
	r := gitReader{builder: b}
	if dir := b.dirOnPath("git"); dir != "" && !hostpath.WithinAny(dir, "/usr/bin", "/bin") { // Homebrew's and conda's look in their prefix
		b.SystemGitConfig = filepath.Dir(dir) + "/etc/gitconfig"
	}
	var found []gitSetting
	if dir := b.configHome() + "/git"; b.Exists(dir) {
		found = slices.Concat(r.copyOf("excludesfile", dir+"/ignore", ""), r.copyOf("attributesfile", dir+"/attributes", ""))
	}
	for _, path := range b.gitConfigFiles() {
		found = append(found, r.read(path)...)
	}
	if r.signs {
		found = append(found, r.addSigner())
	}
	b.settings.git = found
}

// gitConfigFiles lists the caller's system and global config files, in git's order.
func (b *builder) gitConfigFiles() []string {
	getenv, system := b.caller.Getenv, "/etc/gitconfig"
	if b.SystemGitConfig != "" && b.Exists(b.SystemGitConfig) && !b.inShare(b.SystemGitConfig) {
		system = b.SystemGitConfig
	}
	configs := []string{cmp.Or(getenv("GIT_CONFIG_SYSTEM"), system), b.hostHome + "/.gitconfig"}
	if dir := b.configHome() + "/git"; b.Exists(dir) {
		configs = slices.Insert(configs, 1, dir+"/config")
	}
	if global := getenv("GIT_CONFIG_GLOBAL"); global != "" {
		configs = []string{configs[0], global}
	}
	if (gitconfig.Entry{Value: getenv("GIT_CONFIG_NOSYSTEM")}).IsTrue() {
		configs = configs[1:]
	}
	return slices.DeleteFunc(configs, func(path string) bool { return !filepath.IsAbs(path) })
}

func (b *builder) configHome() string {
	return cmp.Or(b.caller.Getenv("XDG_CONFIG_HOME"), b.hostHome+"/.config")
}

func (b *builder) expandHome(path string) string {
	if rest, found := strings.CutPrefix(path, "~/"); found {
		return b.hostHome + "/" + rest
	}
	return path
}

// expandPath also reads ~USER, as git does.
func (r *gitReader) expandPath(path string) string {
	if name, rest, _ := strings.Cut(path, "/"); len(name) > 1 && name[0] == '~' {
		if account, err := user.LookupUser(name[1:]); err == nil {
			return account.Home + "/" + rest
		}
	}
	return r.expandHome(path)
}

func (r *gitReader) read(path string) (found []gitSetting) {
	if r.filesRead++; r.filesRead > maxGitFiles || !filepath.IsAbs(path) {
		return nil
	}
	entries, valid := gitconfig.Parse(string(r.readSetting(path)))
	if !valid {
		r.warn(event.GitConfigInvalid{Path: path})
	}
	for _, entry := range entries {
		found = append(found, r.translate(entry, path)...)
	}
	return found
}

// translate returns what an entry of a config file becomes in the sandbox.
func (r *gitReader) translate(entry gitconfig.Entry, config string) (carried []gitSetting) {
	same, path := []gitSetting{{Entry: entry}}, r.expandPath(entry.Value)
	switch entry.Name() {
	case "include.path", "includeif.path":
		if !filepath.IsAbs(path) {
			path = filepath.Dir(config) + "/" + path
		}
		included := r.read(path)
		if entry.Section == "include" || len(included) == 0 {
			return included
		}
		entry.Subsection = gitconfig.AnchorCondition(entry.Subsection, r.hostHome, filepath.Dir(r.ResolveMissing(config)))
		entry.Value = r.newGitFileName("include")
		return []gitSetting{{Entry: entry, namesCopy: true, included: included}}
	case "core.excludesfile", "core.attributesfile":
		if !filepath.IsAbs(path) { // it is in each repository
			return same
		}
		if carried = r.copyOf(entry.Key, path, config); carried == nil {
			carried, same[0].Value = same, "/dev/null"
		}
		return carried
	case "core.hookspath":
		if filepath.IsAbs(path) {
			same[0].Value = r.shareHooks(path, config)
		}
		return same
	case "http.sslcainfo", "http.sslcapath":
		return r.carryAuthorities(entry, path)
	case "user.signingkey":
		return r.translateSigningKey(entry)
	case "commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated":
		r.signs = r.signs || entry.IsTrue()
	}
	switch {
	case entry.IsDriver():
		return r.translateDriver(entry, config)
	case entry.Name() == "filter.required" && !entry.IsTrue(): // the default, which must not undo a refusal
		return nil
	case entry.IsPlain():
		return same
	}
	return nil
}

// translateDriver replaces a command that may hold a secret with one that fails. If it were left out, git would skip the driver.
func (r *gitReader) translateDriver(entry gitconfig.Entry, config string) (carried []gitSetting) {
	entries := []gitconfig.Entry{entry}
	program, _, _ := strings.Cut(entry.Value, " ")
	program = r.expandHome(strings.Trim(program, `"'`))
	switch {
	case gitconfig.MayHoldSecret(entry.Value) && !r.Shows(r.ResolveMissing(config)):
		entries = gitconfig.Refuse(entry, "lockrun: this command of your git config stays outside, since it may hold a credential; share that file with -r")
	case filepath.IsAbs(program) && r.caller.Root == nil && r.Exists(program) && !r.showsFile(program):
		entries = gitconfig.Refuse(entry, "lockrun: the program that your git config names for this is outside the shared paths; share it with -r")
	}
	for _, entry := range entries {
		carried = append(carried, gitSetting{Entry: entry})
	}
	return carried
}

func (r *gitReader) carryAuthorities(entry gitconfig.Entry, path string) []gitSetting {
	if !r.mayHaveNetwork() || !filepath.IsAbs(path) || strings.Contains(entry.Subsection, "@") { // a URL with a password
		return nil
	}
	if entry.Value = r.placeCertificates(r.ResolveMissing(path), r.newGitFileName("authorities")); entry.Value == "" {
		return nil
	}
	return []gitSetting{{Entry: entry, namesCopy: !filepath.IsAbs(entry.Value)}}
}

func (r *gitReader) newGitFileName(kind string) string {
	r.filesRead++
	return "git-" + kind + "-" + strconv.Itoa(r.filesRead)
}

// resolveTrusted resolves a path that a config file names, or returns "". If a sandbox may have written
// that file, or a link on the way, the path's own name must have one of these words.
func (r *gitReader) resolveTrusted(path, config string, words ...string) string {
	real, links, err := r.Resolve(path)
	if err != nil {
		return ""
	}
	doubtful := r.mayBePlantedLink(links, real) || config != "" && r.inSharedDir(r.ResolveMissing(config)) && !r.inShare(real)
	if doubtful && !slices.ContainsFunc(words, func(word string) bool { return strings.Contains(filepath.Base(real), word) }) {
		r.warn(event.GitFileNotShared{Path: real})
		return ""
	}
	return real
}

// copyOf returns the setting for a copy of the caller's ignore or attributes file, or nothing.
func (r *gitReader) copyOf(key, path, config string) []gitSetting {
	real := r.resolveTrusted(path, config, "ignore", "exclude", "attributes")
	if real == "" {
		return nil
	}
	content := r.readSetting(real)
	if len(content) == 0 {
		return nil
	}
	if config != "" && r.inShare(r.ResolveMissing(config)) { // git may read that config too, and prefer it
		_, _ = r.add(Toolchain, path, "")
	}
	name := r.newGitFileName(key)
	r.addSettingsFile(name, string(content))
	return []gitSetting{{Entry: gitconfig.Entry{Section: "core", Key: key, Value: name}, namesCopy: true}}
}

// shareHooks shares the programs in a directory of hooks, and returns the directory's path inside.
func (r *gitReader) shareHooks(dir, config string) string {
	if !r.caller.Box && !slices.ContainsFunc(r.Mounts, Mount.isWritable) {
		return dir
	}
	real := r.resolveTrusted(dir, config, "hook")
	if real == "" || r.tooBroad(real) && !hostpath.Within(real, "/etc") {
		return dir
	}
	for _, name := range r.List(real, hostpath.AnyChild) {
		hook, links, err := r.Resolve(real + "/" + name)
		if err == nil && !r.mayBePlantedLink(links, hook) && hostpath.IsExecutable(hook) {
			_, _ = r.add(Toolchain, real+"/"+name, "")
		}
	}
	return real
}

// HasGitConfig reports whether any of the caller's git settings are passed to the sandbox.
func (v *View) HasGitConfig() bool { return len(v.settings.git) > 0 }

// GitConfig returns the sandbox's git config, and the files that it includes, which belong in dir.
// locate gives the name that the command has for a mount's Dest.
func (v *View) GitConfig(dir string, locate func(string) string) (config string, included []rootfs.File) {
	var format func([]gitSetting) string
	format = func(settings []gitSetting) string {
		var text strings.Builder
		for _, setting := range settings {
			if setting.namesCopy {
				setting.Value = dir + "/" + setting.Value
			}
			text.WriteString(setting.String())
			if setting.included == nil {
				continue
			}
			content := format(setting.included)
			included = append(included, rootfs.File{Path: setting.Value, Content: content})
			for _, m := range v.Mounts {
				if m.Kind < Cwd || !m.showsHost() || locate(m.Dest) == m.Source {
					continue
				}
				for _, condition := range gitconfig.MoveCondition(setting.Subsection, m.Source, locate(m.Dest)) {
					moved := setting.Entry
					moved.Subsection = condition
					text.WriteString(moved.String())
				}
			}
		}
		return text.String()
	}
	config = format(v.settings.git)
	return config, included
}
