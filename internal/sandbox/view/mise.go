package view

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/lockrun/lockrun/internal/event"
)

// These name mise's config files without ".toml", from the weakest up: those in its own directory, and
// those in any directory above the working one.
var (
	miseGlobalConfigs  = []string{"config", "mise"}
	miseProjectConfigs = []string{".config/mise/config", ".config/mise/mise", ".config/mise", ".mise/config", "mise/config", "mise", ".mise"}
)

// miseToolOptions say where a tool's programs are. Its other options can hold a token.
var miseToolOptions = []string{"version", "prefix", "os", "bin", "bin_path", "exe", "rename_exe", "filter_bins", "extract_all"}

// miseConfig is the part of mise's config that picks versions.
type miseConfig struct {
	Tools     map[string]any `toml:"tools,omitempty"`
	Alias     map[string]any `toml:"alias,omitempty"`
	ToolAlias map[string]any `toml:"tool_alias,omitempty"`
	Settings  map[string]any `toml:"settings,omitempty"`
}

func (b *builder) dataHome() string {
	return cmp.Or(b.caller.Getenv("XDG_DATA_HOME"), b.hostHome+"/.local/share")
}

// addMise shares mise's tools, and gives it one config with the versions that the unshared ones pick.
// Those stay out, since their [env] and [settings] can hold secrets.
func (f *toolchainFinder) addMise() {
	getenv := f.caller.Getenv
	data := cmp.Or(getenv("MISE_DATA_DIR"), f.dataHome()+"/mise")
	installs := cmp.Or(getenv("MISE_INSTALLS_DIR"), data+"/installs")
	if !filepath.IsAbs(installs) || !f.Exists(installs) || !strings.Contains(getenv("PATH"), data+"/") && !f.isOnPath("mise") {
		return
	}
	f.readsVersionFiles = true
	f.addInstalls(installs)
	f.share(cmp.Or(getenv("MISE_PLUGINS_DIR"), data+"/plugins"))
	// Its tools are read-only, and a failed search for a newer one would leave it with none.
	f.ToolchainEnv = append(f.ToolchainEnv, "MISE_DATA_DIR="+data, "MISE_OFFLINE=1")
	// The record of what the caller trusts is by the host's paths, and the sandbox confines what a config runs.
	f.ToolchainEnv = append(f.ToolchainEnv, "MISE_TRUSTED_CONFIG_PATHS=/")

	configDir := cmp.Or(getenv("MISE_CONFIG_DIR"), f.configHome()+"/mise")
	merged := miseConfig{map[string]any{}, map[string]any{}, map[string]any{}, map[string]any{}}
	var unshared []string
	for _, path := range f.miseConfigs(configDir) {
		if !f.inShare(f.ResolveMissing(filepath.Dir(path))) {
			unshared = append(unshared, path)
			merged.add(f.readMiseConfig(path))
		}
	}
	text, err := toml.Marshal(merged)
	if err != nil || len(unshared) == 0 {
		return
	}
	f.addSettingsFile("mise.toml", string(text))
	f.addSettingsVariable("MISE_IGNORED_CONFIG_PATHS", slices.Compact(slices.Sorted(slices.Values(unshared)))...) // without mounts it finds them, and cannot read them
	if f.showsFile(configDir) {
		f.ToolchainEnv = append(f.ToolchainEnv, "MISE_CONFIG_DIR="+configDir)
		f.addSettingsVariable("MISE_SYSTEM_CONFIG_FILE", "mise.toml")
	} else {
		f.addSettingsVariable("MISE_GLOBAL_CONFIG_FILE", "mise.toml")
	}
}

// miseConfigs returns the files that mise reads for the project, from the weakest up.
func (f *toolchainFinder) miseConfigs(configDir string) []string {
	paths := f.miseConfigsIn("/etc/mise", "conf.d", miseGlobalConfigs)
	if home := f.hostHome + "/" + toolVersions; f.isVersionFile(home) {
		paths = append(paths, home)
	}
	if file := cmp.Or(f.caller.Getenv("MISE_GLOBAL_CONFIG_FILE"), f.caller.Getenv("MISE_CONFIG_FILE")); filepath.IsAbs(file) {
		paths = append(paths, file)
	} else {
		paths = append(paths, f.miseConfigsIn(configDir, "conf.d", miseGlobalConfigs)...)
	}
	var dirs []string
	for dir := f.startDir(); dir != "" && dir != "/"; dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	for _, dir := range slices.Backward(dirs) {
		if f.inShare(dir) {
			break
		}
		if f.isVersionFile(dir + "/" + toolVersions) {
			paths = append(paths, dir+"/"+toolVersions)
		}
		paths = append(paths, f.miseConfigsIn(dir, ".config/mise/conf.d", miseProjectConfigs)...)
	}
	return paths
}

func (f *toolchainFinder) miseConfigsIn(dir, fragments string, names []string) (paths []string) {
	if !filepath.IsAbs(dir) || !f.Exists(dir) {
		return nil
	}
	isTOML := func(name string, _ uint8) bool { return strings.HasSuffix(name, ".toml") }
	for _, name := range slices.Sorted(slices.Values(f.List(dir+"/"+fragments, isTOML))) {
		paths = append(paths, dir+"/"+fragments+"/"+name)
	}
	variants := []string{"", ".local"}
	for environment := range strings.FieldsFuncSeq(f.caller.Getenv("MISE_ENV"), func(r rune) bool { return r == ',' }) {
		variants = append(variants, "."+environment, "."+environment+".local")
	}
	for _, variant := range variants {
		for _, name := range names {
			if path := dir + "/" + name + variant + ".toml"; f.Exists(path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

func (f *toolchainFinder) readMiseConfig(path string) (config miseConfig) {
	text := f.readSetting(path)
	if filepath.Base(path) == toolVersions {
		config.Tools = map[string]any{}
		for line := range strings.Lines(string(text)) {
			line, _, _ = strings.Cut(line, "#")
			if words := strings.Fields(line); len(words) > 1 {
				config.Tools[words[0]] = words[1:]
			}
		}
		return config
	}
	if err := toml.Unmarshal(text, &config); err != nil {
		f.warn(event.MiseConfigInvalid{Path: path, ParseError: err.Error()})
		return miseConfig{}
	}
	var lock struct {
		Tools map[string][]struct{ Version string }
	}
	_ = toml.Unmarshal(f.readSetting(filepath.Dir(path)+"/mise.lock"), &lock) // most have none
	for tool, locked := range lock.Tools {
		if wanted, plain := config.Tools[tool].(string); plain && len(locked) == 1 && (wanted == "latest" || strings.HasPrefix(locked[0].Version, wanted)) {
			config.Tools[tool] = locked[0].Version
		}
	}
	return config
}

// add takes the entries of a stronger config that can hold no secret.
func (c miseConfig) add(stronger miseConfig) {
	for tool, versions := range stronger.Tools {
		tool = cmp.Or(map[string]string{"nodejs": "node", "golang": "go"}[tool], strings.TrimPrefix(tool, "core:"))
		if versions = withoutToolSecrets(versions); !mayHoldToken(tool) && !mayHoldToken(versions) {
			c.Tools[tool] = versions
		}
	}
	maps.Copy(c.Alias, stronger.Alias)
	maps.Copy(c.ToolAlias, stronger.ToolAlias)
	for _, aliases := range []map[string]any{c.Alias, c.ToolAlias} {
		maps.DeleteFunc(aliases, func(_ string, alias any) bool { return mayHoldToken(alias) })
	}
	for name, value := range stronger.Settings {
		if _, isSwitch := value.(bool); isSwitch && name != "paranoid" || strings.HasSuffix(name, "_tools") { // paranoid would undo the trust
			c.Settings[name] = value
		}
	}
}

func withoutToolSecrets(versions any) any {
	switch versions := versions.(type) {
	case map[string]any:
		maps.DeleteFunc(versions, func(option string, _ any) bool { return !slices.Contains(miseToolOptions, option) })
	case []any:
		for _, version := range versions {
			withoutToolSecrets(version)
		}
	}
	return versions
}

// mayHoldToken reports whether a value has a URL, or options as in "ubi:owner/tool[name=value]".
func mayHoldToken(value any) bool {
	switch value := value.(type) {
	case string:
		return strings.Contains(value, "://") || strings.Contains(value, "=")
	case []any:
		return slices.ContainsFunc(value, mayHoldToken)
	case map[string]any:
		return slices.ContainsFunc(slices.Collect(maps.Values(value)), mayHoldToken)
	}
	return false
}
