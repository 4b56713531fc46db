package source

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"strings"
)

// Platform is the kind of machine that an image is for.
type Platform struct {
	OS           string `json:"os"`
	Architecture string `json:"architecture"`
	Variant      string `json:"variant,omitempty"`
}

// Host returns this machine's platform.
func Host() Platform { return Platform{OS: "linux", Architecture: runtime.GOARCH} }

// ParsePlatform reads [linux/]ARCH[/VARIANT]. The empty text is the host's.
func ParsePlatform(text string) (Platform, error) {
	if text == "" {
		return Host(), nil
	}
	parts := strings.Split(strings.TrimPrefix(text, "linux/"), "/")
	if len(parts) > 2 || slices.Contains(parts, "") || len(parts) == 2 && !strings.HasPrefix(parts[1], "v") {
		return Platform{}, fmt.Errorf("platform %q: want linux/ARCH or linux/ARCH/VARIANT, such as linux/arm64", text)
	}
	p := Platform{OS: "linux", Architecture: parts[0]}
	if len(parts) == 2 {
		p.Variant = parts[1]
	}
	return p, nil
}

func (p Platform) String() string {
	return strings.TrimRight(p.OS+"/"+p.Architecture+"/"+p.Variant, "/")
}

func (p Platform) normal() Platform {
	switch p.Architecture {
	case "amd64", "x86_64":
		p.Architecture, p.Variant = "amd64", cmp.Or(p.Variant, "v1")
	case "arm64", "aarch64":
		p.Architecture, p.Variant = "arm64", cmp.Or(p.Variant, "v8")
	case "arm":
		p.Variant = cmp.Or(p.Variant, "v7")
	}
	return p
}

// Runs reports whether an image for another platform is of this one's architecture, or states none.
func (p Platform) Runs(image Platform) bool {
	return image.Architecture == "" || p.normal().Architecture == image.normal().Architecture
}

// choose takes the newest variant that is no newer than the platform's, or else an entry for any platform.
func (p Platform) choose(entries []Descriptor) (Descriptor, error) {
	var best *Descriptor
	var offered []string
	for _, entry := range entries {
		if entry.Platform == nil || entry.Platform.OS == "unknown" { // an attestation, not an image
			continue
		}
		offered = append(offered, entry.Platform.String())
		has := entry.Platform.normal()
		if has.OS == p.OS && p.Runs(has) && has.Variant <= p.normal().Variant && (best == nil || has.Variant > best.Platform.normal().Variant) {
			best = &entry
		}
	}
	if best != nil {
		return *best, nil
	}
	if i := slices.IndexFunc(entries, func(d Descriptor) bool { return d.Platform == nil }); i >= 0 {
		return entries[i], nil
	}
	return Descriptor{}, fmt.Errorf("it has no image for %s, only for: %.500s", p, strings.Join(offered, ", "))
}
