package view

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/project/gitconfig"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// UnsignedMarker begins the name of a file in /dev/shm that shows that git asked for a signature and got none.
const UnsignedMarker = ".lockrun-unsigned"

// signer is the program that git calls in place of gpg. It runs gpg if there are keys. Git hides what it prints, so it leaves a
// marker for lockrun to report. Given an empty signature, git writes an ordinary unsigned object.
const signer = `#!/bin/sh
case " $* " in *" -bsau "*) ;; *) exec gpg "$@" ;; esac
for key in "${GNUPGHOME:-$HOME/.gnupg}"/private-keys-v1.d/*.key; do [ -e "$key" ] && exec gpg "$@"; done
cat >/dev/null
mktemp /dev/shm/` + UnsignedMarker + ".XXXXXX >/dev/null || exit\n"

const acceptUnsigned = `printf '\n[GNUPG:] SIG_CREATED \n' >&2` + "\n"

func (r *gitReader) addSigner() gitSetting {
	const name = "git-signer"
	script := signer
	if !r.policy.Strict && !r.Shows("/dev/shm") { // lockrun looks for markers only in its own
		script += acceptUnsigned
	}
	if home := r.caller.Getenv("GNUPGHOME"); home != "" && r.showsFile(home) {
		r.ToolchainEnv = append(r.ToolchainEnv, "GNUPGHOME="+home)
	}
	r.WithholdsSigningKey = true
	r.settings.files = append(r.settings.files, rootfs.File{Path: name, Content: script, Executable: true})
	return gitSetting{Entry: gitconfig.Entry{Section: "gpg", Key: "program", Value: name}, namesCopy: true}
}

// translateSigningKey keeps the choice of a signing key only if the caller has shared the means to sign.
func (r *gitReader) translateSigningKey(entry gitconfig.Entry) []gitSetting {
	key := r.expandHome(entry.Value)
	hasAgent := slices.ContainsFunc(r.policy.Env, func(variable string) bool { return strings.HasPrefix(variable, "SSH_AUTH_SOCK") })
	isSSHKey := filepath.IsAbs(key) || strings.HasPrefix(key, "key::") || strings.HasPrefix(key, "ssh-")
	if private := strings.TrimSuffix(key, ".pub"); r.showsFile(private) {
		key = private
	}
	switch entry.Value = key; {
	case isSSHKey && (r.showsFile(key) && !strings.HasSuffix(key, ".pub") || hasAgent && (!filepath.IsAbs(key) || r.showsFile(key))):
		return []gitSetting{{Entry: entry}, {Entry: gitconfig.Entry{Section: "gpg", Key: "format", Value: "ssh"}}}
	case !isSSHKey && r.showsFile(cmp.Or(r.caller.Getenv("GNUPGHOME"), r.hostHome+"/.gnupg")):
		return []gitSetting{{Entry: entry}, {Entry: gitconfig.Entry{Section: "gpg", Key: "format", Value: "openpgp"}}}
	}
	return nil
}

func (b *builder) showsFile(path string) bool {
	real, _, err := b.Resolve(path)
	return err == nil && filepath.IsAbs(path) && b.Shows(real) && !b.isHidden(real)
}
