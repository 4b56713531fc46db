package why

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
)

// credentialNames are where programs keep keys, passwords and tokens, beneath anyone's HOME or in a project.
var credentialNames = []string{
	".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".oci", ".config/gcloud", ".config/gh", ".config/glab-cli", ".config/hub", ".config/op",
	".config/rclone", ".config/containers", ".config/doctl", ".config/sops", ".config/git/credentials", ".config/github-copilot",
	".netrc", ".git-credentials", ".npmrc", ".yarnrc.yml", ".pypirc", ".config/pip", ".pip", ".condarc", ".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials",
	".m2/settings.xml", ".gradle/gradle.properties", ".terraform.d", ".vault-token", ".pgpass", ".my.cnf", ".s3cfg", ".boto", ".env", ".envrc",
	".password-store", ".local/share/keyrings", ".pki", ".mozilla", ".config/google-chrome", ".config/chromium", ".Xauthority",
	".claude", ".claude.json", ".codex", ".gemini", ".cache/huggingface/token", ".gitconfig", ".config/git/config",
	"etc/npmrc", "conf/settings.xml", "pip.conf",
}

// credentialPaths are the system's.
var credentialPaths = []string{
	"/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private", "/etc/pki/tls/private", "/etc/kubernetes", "/etc/krb5.keytab", "/etc/apt/auth.conf.d",
	"/run/secrets", "/run/credentials", "/run/user", "/run/docker.sock",
}

// warningFor returns what the user must know before adding some options, or "".
func (s *sandbox) warningFor(options cure) string {
	for _, o := range options {
		if o.flag == event.OptionDevice || o.flag == event.OptionAllGPUs {
			return event.WarnOfDevice()
		}
		if o.path == "" || o.flag == "--tmpfs" {
			continue
		}
		if exposed := s.credentialsAt(o); exposed != "" {
			return event.WarnOfCredentials(exposed)
		}
		if info, err := os.Stat(o.path); err == nil && info.Mode().Type() == os.ModeSocket {
			return event.WarnOfSocket(o.path)
		}
		if real := realPath(o.path); o.flag == "-w" && (hostpath.Within(real, "/etc") || hostpath.WithinAny(real, systemDirs...)) {
			return event.WarnOfSystemWrite()
		}
	}
	return ""
}

// credentialsAt returns a place for credentials that an option's path is in or contains, or "".
func (s *sandbox) credentialsAt(o option) string {
	real := realPath(o.path)
	for _, path := range []string{o.path, real} {
		for _, name := range credentialNames {
			if before, _, isInside := strings.Cut(path+"/", "/"+name+"/"); isInside {
				return before + "/" + name
			}
		}
	}
	// Making the working directory writable reveals nothing new.
	isRevealed := func(path string) bool { return existsOnHost(path) && !s.View.Shows(path) && !s.isHidden(path, o) }
	known := slices.Clone(credentialPaths)
	for _, name := range credentialNames {
		known = append(known, s.hostHome+"/"+name)
	}
	for _, path := range known { // each may be a link to a place with another name
		if path = realPath(path); hostpath.Within(real, path) || hostpath.Within(path, real) && isRevealed(path) {
			return path
		}
	}
	return searchForCredentials(real, isRevealed)
}

// isHidden reports whether a path stays hidden even with an option.
func (s *sandbox) isHidden(path string, with option) bool {
	return with.flag != event.OptionExpose && s.shareAt(path) != nil && !s.View.Shows(path)
}

// searchForCredentials looks through the directories nearest to the top of a tree, which may be huge.
func searchForCredentials(top string, isRevealed func(path string) bool) string {
	const maxDirs = 500
	lastNames := map[string]bool{}
	for _, name := range credentialNames {
		lastNames[filepath.Base(name)] = true
	}
	var r hostpath.Resolver
	for queue, next := []string{top}, 0; next < len(queue); next++ {
		dir := queue[next]
		for _, name := range r.ListFirst(dir, hostpath.OfType(unix.DT_DIR)) {
			if len(queue) < maxDirs && !slices.Contains([]string{".", "..", ".git", "node_modules"}, name) {
				queue = append(queue, filepath.Join(dir, name))
			}
		}
		for _, name := range r.ListFirst(dir, func(name string, _ uint8) bool { return lastNames[name] }) {
			path := filepath.Join(dir, name)
			if slices.ContainsFunc(credentialNames, func(known string) bool { return strings.HasSuffix(path, "/"+known) }) && isRevealed(path) {
				return path
			}
		}
	}
	return ""
}
