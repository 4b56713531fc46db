// Package reference reads image names as Docker does.
package reference

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// DefaultRegistry is that of a name which gives none.
const DefaultRegistry = "docker.io"

const (
	digits       = "0123456789"
	lowerOrDigit = "abcdefghijklmnopqrstuvwxyz" + digits
	alphanumeric = "ABCDEFGHIJKLMNOPQRSTUVWXYZ" + lowerOrDigit
	maxName      = 255
	maxTag       = 128
)

// Reference names an image by either a tag or a digest.
type Reference struct{ Registry, Repository, Tag, Digest string }

// Parse reads [REGISTRY/]NAME[:TAG][@DIGEST]. A digest overrides a tag.
func Parse(text string) (Reference, error) {
	r, err := parse(text)
	if err != nil {
		return Reference{}, fmt.Errorf("%.300q is not an image name: %w", text, err)
	}
	return r, nil
}

func parse(text string) (Reference, error) {
	r := Reference{Registry: DefaultRegistry, Tag: "latest"}
	if strings.Contains(text, "://") {
		return r, errors.New("leave out the scheme")
	}
	name, digest, pinned := strings.Cut(text, "@")
	if colon := strings.LastIndexByte(name, ':'); colon > strings.LastIndexByte(name, '/') {
		name, r.Tag = name[:colon], name[colon+1:]
	}
	if first, rest, ok := strings.Cut(name, "/"); ok && isRegistry(first) {
		r.Registry, name = strings.ToLower(first), rest
	}
	if r.Registry == "index."+DefaultRegistry {
		r.Registry = DefaultRegistry
	}
	if r.Repository = name; r.Registry == DefaultRegistry && !strings.Contains(name, "/") {
		r.Repository = "library/" + name
	}
	switch {
	case !isHost(r.Registry):
		return r, errors.New("want [HOST[:PORT]/]NAME[:TAG]")
	case len(r.Registry)+len(r.Repository) >= maxName:
		return r, fmt.Errorf("it is longer than %d characters", maxName)
	case !consistsOf(r.Tag, alphanumeric+"_.-") || len(r.Tag) > maxTag || r.Tag[0] == '.' || r.Tag[0] == '-':
		return r, fmt.Errorf("a tag is up to %d letters, digits and _ . -", maxTag)
	case pinned && !IsDigest(digest):
		return r, errors.New("a digest is sha256: and 64 hexadecimal digits")
	case pinned:
		r.Tag, r.Digest = "", digest
	}
	for part := range strings.SplitSeq(name, "/") {
		if !consistsOf(part, lowerOrDigit+"_.-") || strings.Trim(part, "_.-") != part {
			return r, errors.New("a name is lower-case letters and digits, with _ . - or / between them")
		}
	}
	return r, nil
}

func consistsOf(text, allowed string) bool { return text != "" && strings.Trim(text, allowed) == "" }

func isRegistry(first string) bool { return strings.ContainsAny(first, ".:") || first == "localhost" }

func isHost(host string) bool {
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		if _, err := strconv.ParseUint(host[colon+1:], 10, 16); err != nil {
			return false
		}
		host = host[:colon]
	}
	if strings.HasPrefix(host, "[") {
		_, err := netip.ParseAddrPort(host + ":1")
		return err == nil && !strings.Contains(host, "%")
	}
	return consistsOf(host, lowerOrDigit+".-") && strings.Trim(host, ".-") == host
}

// IsHex reports whether text is lower-case hexadecimal digits.
func IsHex(text string) bool { return consistsOf(text, digits+"abcdef") }

// IsDigest reports whether text is a SHA-256 digest, the one kind that lockrun takes.
func IsDigest(text string) bool {
	hex, ok := strings.CutPrefix(text, "sha256:")
	return ok && len(hex) == 64 && IsHex(hex)
}

// String returns the full form, which is the same for every spelling.
func (r Reference) String() string { return r.Registry + "/" + r.Repository + r.suffix() }

// Short returns the form that people type.
func (r Reference) Short() string {
	first, rest, _ := strings.Cut(r.Repository, "/")
	switch {
	case r.Registry != DefaultRegistry || isRegistry(first):
		return r.String()
	case first == "library" && !strings.Contains(rest, "/"):
		return rest + r.suffix()
	}
	return r.Repository + r.suffix()
}

func (r Reference) suffix() string {
	if r.Digest != "" {
		return "@" + r.Digest
	}
	return ":" + r.Tag
}
