package oci

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/seccomp"
	"github.com/lockrun/lockrun/internal/sys/textfile"
	"github.com/lockrun/lockrun/profiles"
)

const (
	annotationPrefix  = "run.lockrun."
	policyAnnotation  = annotationPrefix + "policy"
	profileAnnotation = annotationPrefix + "profile"
	profileDir        = "/etc/lockrun/profiles"
)

// containerRulesets returns one ruleset for each source of policy. Landlock stacks them, so each can
// only narrow what the others allow.
func containerRulesets(runtimeProfile string, c *config, events event.Sink) (rulesets []*landlock.Ruleset, err error) {
	add := func(source string, ruleset *landlock.Ruleset, parseErr error) {
		if parseErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", source, parseErr))
		} else if ruleset != nil {
			ruleset.Pin = true
			rulesets = append(rulesets, ruleset)
		}
	}
	if runtimeProfile != "" {
		ruleset, err := loadProfile(runtimeProfile, events)
		add("--profile", ruleset, err)
	}
	// A pod's annotations reach its pause container too, whose image has none of the pod's paths.
	isPause := c.Annotations["io.kubernetes.cri.container-type"] == "sandbox" || c.Annotations["io.kubernetes.cri-o.ContainerType"] == "sandbox"
	for name, value := range c.Annotations {
		var ruleset *landlock.Ruleset
		var err error
		switch {
		case name == profileAnnotation:
			ruleset, err = loadProfile(value, events)
		case name == policyAnnotation:
			ruleset, err = policyRuleset([]byte(value), landlock.KernelABI(), events)
		case strings.HasPrefix(name, annotationPrefix):
			err = fmt.Errorf("unknown; there are %s and %s", policyAnnotation, profileAnnotation)
		}
		if isPause && slices.Equal(c.Process.Args, []string{"/pause"}) {
			ruleset = nil
		}
		add("annotation "+name, ruleset, err)
	}
	ruleset, fieldErr := c.Process.ruleset(events)
	add("config", ruleset, fieldErr)
	if err == nil && len(rulesets) > 0 && landlock.KernelABI() < landlock.ABIRefer {
		events.Emit(event.RenamesRefused{})
	}
	return rulesets, err
}

// loadProfile looks in the operator's directory first, then among those that lockrun ships.
func loadProfile(name string, events event.Sink) (*landlock.Ruleset, error) {
	if name == "" || name[0] == '.' || strings.ContainsAny(name, "/\x00") {
		return nil, fmt.Errorf("%q is not the name of a file in %s", name, profileDir)
	}
	source := path.Join(profileDir, name)
	text, err := textfile.Read(source, policy.MaxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		source += ".toml"
		text, err = textfile.Read(source, policy.MaxFileSize)
	}
	if errors.Is(err, fs.ErrNotExist) {
		if text, err = profiles.Files.ReadFile(strings.TrimSuffix(name, ".toml") + ".toml"); err != nil {
			return nil, fmt.Errorf("there is no profile %q in %s, nor built in", name, profileDir)
		}
	}
	if err != nil {
		return nil, err
	}
	ruleset, err := policyRuleset(text, landlock.KernelABI(), events)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return ruleset, nil
}

func reportMissingPaths(rulesets []*landlock.Ruleset, events event.Sink) {
	var missing []string
	for _, ruleset := range rulesets {
		for _, rule := range ruleset.Paths {
			if *rule.File == (landlock.FileID{}) && !slices.Contains(alwaysWritable, rule.Path) {
				missing = append(missing, rule.Path)
			}
		}
	}
	if len(missing) > 0 {
		events.Emit(event.LandlockPathsMissing{Paths: missing})
	}
}

// guardPorts adds to a filter, which may be nil, the seccomp rules that port rules in the rulesets need.
func guardPorts(filter *seccomp.Filter, rulesets []*landlock.Ruleset) *seccomp.Filter {
	if slices.ContainsFunc(rulesets, func(r *landlock.Ruleset) bool { return r.HandledNet != 0 }) {
		return filter.WithRules(seccomp.PortBypassRules())
	}
	return filter
}
