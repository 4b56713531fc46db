package why

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
)

// likelihood is how likely a refusal is to matter. Programs probe many paths that they can do without.
type likelihood int

const (
	routine    likelihood = iota // never reported
	lastResort                   // reported if the command failed, and there is nothing likelier
	possible                     // reported if the command failed
	seen                         // always reported
	likely                       // always reported, and first
)

// Each path below also stands for what is beneath it. One that is not absolute is in HOME.

// routinePaths are tried by the C library and by runtimes as they start, and never missed.
var routinePaths = []string{
	"/etc/ld.so.preload", "/etc/ld.so.nohwcap", "/etc/locale.alias", "/etc/host.conf", "/etc/gai.conf", "/etc/resolv.conf", "/etc/netsvc.conf", "/etc/svc.conf",
	"/etc/selinux", "/etc/terminfo", "/etc/timezone", "/etc/gcrypt", "/etc/gnutls", "/etc/gss", "/etc/perl", "/etc/debian_version", "/etc/lsb-release",
	"/run/nscd", "/var/run/nscd", "/run/systemd", "/var/lib/sss", "/var/run/utmp", "/run/utmp", "/dev/log",
	"/sys/fs/cgroup", "/sys/fs/selinux", "/sys/kernel/mm", "/sys/devices/system/node",
	".gitconfig", ".config/git", // the sandbox has a copy of what is safe in these
	".npm/_logs", ".npm/_update-notifier-last-checked", ".config/go/telemetry", ".terminfo", ".bash_history", ".python_history", ".node_repl_history",
}

// optionalPaths hold settings and caches that programs use if they are there.
var optionalPaths = []string{
	"/etc/profile", "/etc/profile.d", "/etc/bash.bashrc", "/etc/bash.bash_logout", "/etc/zsh", "/etc/fish", "/etc/gitconfig", "/etc/npmrc", "/etc/pip.conf", "/etc/wgetrc",
	"/etc/vim", "/etc/machine-id", "/etc/krb5.conf", "/etc/maven", "/etc/login.defs", "/etc/postgresql-common", "/etc/apt/apt.conf.d", "/var/cache/fontconfig", "/sys",
	".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".profile", ".zshrc", ".zshenv", ".zprofile", ".config/fish", ".inputrc", ".vimrc",
	".npmrc", ".npm", ".yarnrc", ".yarnrc.yml", ".node_modules", ".curlrc", ".wgetrc", ".psqlrc", ".gemrc",
	".cache", ".config/go", "go/pkg", ".config/pip", ".pip", ".config/uv", ".local/lib", ".cargo/config.toml", ".config/fontconfig",
}

func likelihoodOf(a access) likelihood {
	switch {
	case a.isProbe():
		return possible
	case a == read:
		return seen
	}
	return likely
}

// mostLikelihood returns the highest likelihood that an access to a path can have, unless the command line names that.
func (s *sandbox) mostLikelihood(path string, a access) likelihood {
	isIn := func(known string) bool {
		if filepath.IsAbs(known) {
			return hostpath.Within(path, known)
		}
		return hostpath.Within(path, s.View.Home+"/"+known) || hostpath.Within(path, s.hostHome+"/"+known)
	}
	switch {
	case a == execute:
		return likely
	case a.writes() && strings.Contains(path, "/__pycache__"), slices.ContainsFunc(routinePaths, isIn):
		return routine
	case a == read && hostpath.Within(s.View.Workdir, path): // bundlers list every directory above their own
		return lastResort
	case slices.ContainsFunc(optionalPaths, isIn), s.Root != nil && hostpath.Within(path, "/etc"):
		return lastResort
	}
	return likely
}

// networkLikelihood is that of a program's use of the network. npm looks for a newer npm whenever it runs a script.
func (l commandLine) networkLikelihood() likelihood {
	if len(l) > 0 {
		title := strings.Fields(l[0]) // it replaces its command line with one string
		if len(title) > 1 && title[0] == "npm" && slices.Contains([]string{"run", "run-script", "test", "t", "start", "exec"}, title[1]) {
			return lastResort
		}
	}
	return likely
}
