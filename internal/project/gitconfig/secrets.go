package gitconfig

import (
	"slices"
	"strings"
)

// plainKeys are the settings that shape a commit and are never secret, by section.
var plainKeys = map[string]string{
	"user":      "name email useconfigonly",
	"author":    "name email",
	"committer": "name email",
	"core": "autocrlf eol safecrlf checkroundtripencoding whitespace filemode symlinks ignorecase precomposeunicode " +
		"protectntfs protecthfs sharedrepository commentchar commentstring quotepath abbrev",
	"init":   "defaultbranch defaultobjectformat defaultrefformat",
	"commit": "cleanup gpgsign",
	"tag":    "gpgsign forcesignannotated",
	"i18n":   "commitencoding logoutputencoding",
	"add":    "ignoreerrors",
	"apply":  "whitespace ignorewhitespace",
	"am":     "keepcr threeway",
	"diff":   "algorithm renames",
	"merge":  "ff log conflictstyle renormalize renames directoryrenames autostash recursive",
	"pull":   "ff rebase",
	"rebase": "autosquash autostash updaterefs rebasemerges",
	"rerere": "enabled autoupdate",
	"push":   "default followtags autosetupremote",
	"safe":   "directory barerepository",
	"filter": "required",
}

// IsPlain reports whether an entry shapes what git commits, and can hold no credential.
func (e Entry) IsPlain() bool { return slices.Contains(strings.Fields(plainKeys[e.Section]), e.Key) }

// IsDriver reports whether an entry is the command of a filter or a merge driver.
func (e Entry) IsDriver() bool {
	return slices.Contains([]string{"filter.clean", "filter.smudge", "filter.process", "merge.driver"}, e.Name())
}

// MayHoldSecret reports whether a command is more than a program with short words for arguments, such
// as "git-lfs clean -- %f". Filters are often given a passphrase, or a secret to replace.
func MayHoldSecret(command string) bool {
	const letters, longestWord = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ", 16
	for i, word := range strings.Fields(command) {
		word = strings.Trim(word, `"'`)
		allowed := letters + "-_.%"
		if i == 0 {
			allowed += "0123456789/~+"
		} else if len(word) > longestWord || introducesSecret(strings.ToLower(word)) {
			return true
		}
		if strings.Trim(word, allowed) != "" {
			return true
		}
	}
	return false
}

func introducesSecret(word string) bool {
	return word == "-k" || strings.HasPrefix(word, "-p") ||
		slices.ContainsFunc([]string{"pass", "pw", "key", "token", "secret", "auth", "cred"}, func(sign string) bool { return strings.Contains(word, sign) })
}

// Refuse returns entries that put a failure in the place of a driver, so that git never commits what
// the driver would have changed, and tells why.
func Refuse(driver Entry, why string) (entries []Entry) {
	driver.Value = "echo '" + why + "' >&2; exit 1"
	if driver.Section == "merge" {
		return []Entry{driver}
	}
	for _, key := range []string{"clean", "smudge"} {
		driver.Key = key
		entries = append(entries, driver)
	}
	driver.Key, driver.Value = "required", "true"
	return append(entries, driver)
}
