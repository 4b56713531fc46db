package view

import (
	"bytes"
	"cmp"
	"strings"
)

// GitIdentity returns a git config with the caller's name and address, so that `git commit` works
// inside, or "". The rest of the caller's config stays out: it can hold credentials.
func GitIdentity(getenv func(string) string) string {
	home := getenv("HOME")
	var lines []string
	for _, path := range []string{cmp.Or(getenv("XDG_CONFIG_HOME"), home+"/.config") + "/git/config", home + "/.gitconfig"} {
		inUser := false
		for raw := range bytes.Lines(ReadRegular(path, maxConfigSize)) {
			line := strings.TrimSpace(string(raw))
			key, _, _ := strings.Cut(strings.ToLower(line), "=")
			if key = strings.TrimSpace(key); strings.HasPrefix(key, "[") {
				inUser = strings.HasPrefix(key, "[user]")
			} else if inUser && (key == "name" || key == "email") && !strings.HasSuffix(line, `\`) {
				lines = append(lines, "\t"+line+"\n")
			}
		}
	}
	if len(lines) == 0 {
		return ""
	}
	return "[user]\n" + strings.Join(lines, "")
}

// UnsignedMarker is the file in /dev/shm that shows that git asked for a signature and got none.
const UnsignedMarker = ".lockrun-unsigned"
