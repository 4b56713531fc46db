package namespaces

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/project/gitconfig"
	"github.com/lockrun/lockrun/internal/rootfs"
	"github.com/lockrun/lockrun/internal/sandbox/isolation"
	"github.com/lockrun/lockrun/internal/sandbox/view"
)

// configFiles are the files of /etc that describe the sandbox rather than the host, and the caller's settings.
func (s *sandbox) configFiles() []rootfs.File {
	var files []rootfs.File
	if s.gate != nil {
		files = s.gate.Files()
	}
	add := func(path, content string) {
		if content != "" && !slices.ContainsFunc(files, func(file rootfs.File) bool { return file.Path == path }) {
			files = append(files, rootfs.File{Path: path, Content: content})
		}
	}
	add("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 "+hostname+"\n")
	if s.Root == nil {
		add("/etc/passwd", s.User.PasswdFile(s.View.Home))
		add("/etc/group", s.User.GroupFile())
		add("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
	}
	if s.InstallsPackages() && !s.User.UIDs.HasSeveral() && s.Root.Resolve("/etc/apt/apt.conf.d") != "" {
		add("/etc/apt/apt.conf.d/00lockrun", "APT::Sandbox::User \"root\";\n") // there is no other user for it to become
	}
	files = slices.DeleteFunc(files, func(file rootfs.File) bool { return s.View.Covering(file.Path) != nil })
	settings, _ := s.settings()
	trusted, _ := s.trust()
	for _, file := range slices.Concat(settings, trusted) {
		file.InScratchMount = s.Root != nil
		files = append(files, file)
	}
	return files
}

const systemGitConfig = "/etc/gitconfig"

// settings returns the files that carry the caller's settings, and the variables that lead to them.
func (s *sandbox) settings() (files []rootfs.File, variables []string) {
	files, variables = s.View.Settings(view.SettingsDir)
	config, included := s.View.GitConfig(view.SettingsDir, s.Locate)
	if config == "" {
		return files, variables
	}
	git := rootfs.File{Path: systemGitConfig, Content: config}
	if s.Root != nil || s.View.SystemGitConfig != "" || s.View.Covering(systemGitConfig) != nil { // that path is taken
		include := gitconfig.Entry{Section: "include", Key: "path", Value: cmp.Or(s.View.SystemGitConfig, systemGitConfig)}
		git = rootfs.File{Path: view.SettingsDir + "/gitconfig", Content: include.String() + config}
		variables = append(variables, "GIT_CONFIG_SYSTEM="+git.Path)
	}
	return append(append(files, included...), git), variables
}

// Environment returns the one that a command would get with namespaces.
func Environment(setup *isolation.Setup) []string { return (&sandbox{Setup: setup}).environment(nil) }

func (s *sandbox) environment(own []string) []string {
	_, settings := s.settings()
	_, trusted := s.trust()
	env := s.Environment(own, slices.Concat(settings, trusted))
	for _, variable := range trusted { // -e NAME passes the caller's bundle on, and that lacks the gate's authority
		if name, _, _ := strings.Cut(variable, "="); engine.LookupEnv(env, name) == s.CallerVariable(name) {
			env = append(env, variable)
		}
	}
	env = s.View.Driver.ExtendSearchPaths(env, view.SettingsDir)
	return append(s.Secrets.Mask(env), s.Secrets.Variables()...)
}
