package sandbox

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"

	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/view"
	"github.com/lockrun/lockrun/internal/sandbox/view/gitconfig"
)

const (
	systemGitConfig = "/etc/gitconfig"
	// storedSettingsDir is the part of a store that has the caller's settings, where there are no mounts.
	storedSettingsDir = "settings"
	maxSettingsSize   = 1 << 20
)

// settings returns the files that carry the caller's settings, and the variables that lead to them.
func (s *sandbox) settings() (files []rootfs.File, variables []string) {
	dir, locate := view.SettingsDir, func(path string) string { return path }
	host, withoutMounts := s.isolation.(*onHost)
	if withoutMounts {
		dir, locate = host.settingsDir(), host.locate
	}
	files, variables = s.view.Settings(dir)
	if withoutMounts {
		mavenFiles, mavenVariables := host.mavenSettings()
		files, variables = append(files, mavenFiles...), append(variables, mavenVariables...)
		if s.view.UVPythonDir != "" { // uv takes no link for one of its Pythons
			variables = append(variables, "UV_PYTHON_INSTALL_DIR="+s.view.UVPythonDir)
		}
	}
	config, included := s.view.GitConfig(dir, locate)
	if config == "" {
		return files, variables
	}
	git := rootfs.File{Path: dir + "/gitconfig", Content: config}
	switch {
	case withoutMounts && host.homeIncludesGitConfig():
	case withoutMounts:
		variables = append(variables, "GIT_CONFIG_SYSTEM="+git.Path, "GIT_CONFIG_NOSYSTEM=0")
	case s.root == nil && s.view.SystemGitConfig == "" && s.view.Covering(systemGitConfig) == nil:
		git.Path = systemGitConfig
	default:
		git.Content = includeOf(cmp.Or(s.view.SystemGitConfig, systemGitConfig)) + config
		variables = append(variables, "GIT_CONFIG_SYSTEM="+git.Path)
	}
	files = append(append(files, included...), git)
	return files, variables
}

func includeOf(path string) string {
	return gitconfig.Entry{Section: "include", Key: "path", Value: path}.String()
}

func (h *onHost) settingsDir() string { return h.store.dir + "/" + storedSettingsDir }

// mavenSettings lead Maven away from its own and the user's settings.xml, since it gives up on one that
// exists but cannot be read. Java takes its home from the account, whatever HOME says.
func (h *onHost) mavenSettings() ([]rootfs.File, []string) {
	for _, m := range h.view.Mounts {
		if m.Kind > view.Toolchain || filepath.Base(m.Source) != "logging" {
			continue
		}
		if logging := view.ReadRegular(m.Source+"/simplelogger.properties", maxSettingsSize); len(logging) > 0 {
			conf := h.settingsDir() + "/maven"
			return []rootfs.File{{Path: conf + "/logging/simplelogger.properties", Content: string(logging)}},
				[]string{"MAVEN_OPTS=-Dmaven.conf=" + conf + " -Duser.home=" + h.locate(h.view.Home)}
		}
	}
	return nil, nil
}

// homeGitConfig is the private HOME's. Git before 2.32 has no variable for another place. Its path is
// relative, since a fork of a box has another store.
const homeGitConfig = "[include]\n\tpath = ../../" + storedSettingsDir + "/gitconfig\n"

// homeIncludesGitConfig is false where a share, or a box's command, has put another config there.
func (h *onHost) homeIncludesGitConfig() bool {
	path := h.store.dir + "/" + privateLayer("home") + "/.gitconfig"
	return h.view.Covering(h.view.Home).Kind == view.Private && strings.HasPrefix(string(view.ReadRegular(path, maxSettingsSize)), homeGitConfig)
}

// writeConfigFiles gives a sandbox without mounts the caller's settings. home is its private HOME.
func (h *onHost) writeConfigFiles(home *os.Root) (err error) {
	if _, missing := home.Lstat(".gitconfig"); missing != nil && h.view.HasGitConfig() {
		err = home.WriteFile(".gitconfig", []byte(homeGitConfig), 0o600)
	}
	if h.store.lasting {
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
	if len(files) > 0 {
		h.allowReading(h.settingsDir())
	}
	if h.view.UVPythonDir != "" {
		h.allowReading(h.view.UVPythonDir)
	}
	return err
}

// listingRules let a version manager list its installations, although not every file there is readable.
func (h *onHost) listingRules() (rules []landlock.PathRule) {
	for _, dir := range h.view.PartlyShared {
		rules = append(rules, landlock.PathRule{Path: dir, Access: ll.AccessFSReadDir, Optional: true, NoLinks: true})
	}
	return rules
}

func (h *onHost) allowReading(dir string) {
	h.view.Mounts = append(h.view.Mounts, view.Mount{Kind: view.System, Source: dir, Dest: dir})
}
