package onhost

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/store"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

const (
	// storedSettingsDir is the part of a store that has the copies of the caller's settings.
	storedSettingsDir = "settings"
	maxSettingsSize   = 1 << 20
)

// settings returns the files that carry the caller's settings, and the variables that lead to them.
func (h *sandbox) settings() (files []rootfs.File, variables []string) {
	files, variables = h.View.Settings(h.settingsDir())
	mavenFiles, mavenVariables := h.mavenSettings()
	files, variables = append(files, mavenFiles...), append(variables, mavenVariables...)
	if h.View.UVPythonDir != "" { // uv does not accept a link as one of its Pythons
		variables = append(variables, "UV_PYTHON_INSTALL_DIR="+h.View.UVPythonDir)
	}
	config, included := h.View.GitConfig(h.settingsDir(), h.Locate)
	if config == "" {
		return files, variables
	}
	git := rootfs.File{Path: h.settingsDir() + "/gitconfig", Content: config}
	if !h.homeIncludesGitConfig() {
		variables = append(variables, "GIT_CONFIG_SYSTEM="+git.Path, "GIT_CONFIG_NOSYSTEM=0")
	}
	return append(append(files, included...), git), variables
}

func (h *sandbox) settingsDir() string { return h.Store.Dir + "/" + storedSettingsDir }

// mavenSettings lead Maven away from its own and the user's settings.xml, since it gives up on one that
// exists but cannot be read. Java takes its home from the account, whatever HOME says.
func (h *sandbox) mavenSettings() ([]rootfs.File, []string) {
	for _, m := range h.View.Mounts {
		if m.Kind > view.Toolchain || filepath.Base(m.Source) != "logging" {
			continue
		}
		if logging := hostpath.ReadRegularFile(m.Source+"/simplelogger.properties", maxSettingsSize); len(logging) > 0 {
			conf := h.settingsDir() + "/maven"
			return []rootfs.File{{Path: conf + "/logging/simplelogger.properties", Content: string(logging)}},
				[]string{"MAVEN_OPTS=-Dmaven.conf=" + conf + " -Duser.home=" + h.Locate(h.View.Home)}
		}
	}
	return nil, nil
}

// homeGitConfig is the private HOME's. Git before 2.32 has no variable for another place. Its path is
// relative, since a fork of a box has another store.
const homeGitConfig = "[include]\n\tpath = ../../" + storedSettingsDir + "/gitconfig\n"

// homeIncludesGitConfig is false where a share, or a box's command, has put another config there.
func (h *sandbox) homeIncludesGitConfig() bool {
	path := h.Store.Dir + "/" + store.PrivateLayer("home") + "/.gitconfig"
	return h.View.Covering(h.View.Home).Kind == view.Private && strings.HasPrefix(string(hostpath.ReadRegularFile(path, maxSettingsSize)), homeGitConfig)
}

// writeConfigFiles gives the sandbox the caller's settings. home is its private HOME.
func (h *sandbox) writeConfigFiles(home *os.Root) (err error) {
	if _, missing := home.Lstat(".gitconfig"); missing != nil && h.View.HasGitConfig() && h.Policy.Home == "" {
		err = home.WriteFile(".gitconfig", []byte(homeGitConfig), 0o600)
	}
	if h.IsBox {
		err = errors.Join(err, os.RemoveAll(h.settingsDir()))
	}
	files, _ := h.settings()
	for _, file := range files {
		mode := os.FileMode(0o600)
		if file.Executable {
			mode = 0o700
		}
		err = errors.Join(err, os.MkdirAll(filepath.Dir(file.Path), 0o700), os.WriteFile(file.Path, []byte(file.Content), mode))
	}
	links := h.View.Driver.Links(h.settingsDir())
	for _, link := range links {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(link.Path), 0o700), os.Symlink(link.Target, link.Path))
	}
	if len(files)+len(links) > 0 {
		h.allowReading(h.settingsDir())
	}
	if h.View.UVPythonDir != "" {
		h.allowReading(h.View.UVPythonDir)
	}
	return err
}

func (h *sandbox) allowReading(dir string) {
	h.View.Mounts = append(h.View.Mounts, view.Mount{Kind: view.System, Source: dir, Dest: dir})
}
