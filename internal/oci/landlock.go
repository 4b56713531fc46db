package oci

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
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
	maxRules          = 4096
)

// alwaysWritable stay usable under any policy. A container's ptys are its own.
var alwaysWritable = slices.Concat(landlock.PlainDevices, []string{"/dev/pts"})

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
			ruleset, err = parsePolicy([]byte(value), events)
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
	ruleset, err := parsePolicy(text, events)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return ruleset, nil
}

func parsePolicy(text []byte, events event.Sink) (*landlock.Ruleset, error) {
	ruleset, err := policyRuleset(text, landlock.KernelABI())
	if err == nil && ruleset.HandledFS&^landlock.Refer != 0 && landlock.KernelABI() < landlock.ABITruncate {
		events.Emit(event.TruncateUnrestricted{})
	}
	return ruleset, err
}

// policyRuleset restricts each kind of access whose key is present, even as an empty list. A policy
// that restricts reading also restricts writing.
func policyRuleset(text []byte, abi int) (*landlock.Ruleset, error) {
	entries, err := policy.Entries(text)
	switch {
	case err != nil:
		return nil, err
	case len(entries) == 0:
		return nil, errors.New("the policy is empty: it needs read, write, connect-tcp or bind-tcp")
	case abi == 0:
		return nil, errors.New("this kernel has no Landlock")
	}
	r := &landlock.Ruleset{}
	// Unix sockets are not restricted, because containers reach services through sockets in their volumes.
	files := landlock.AllAccess(abi) &^ landlock.Connect
	for _, entry := range entries {
		switch entry.Key {
		case "read":
			r.HandledFS |= files
			err = addPaths(r, entry, landlock.Read)
		case "write":
			r.HandledFS |= files &^ landlock.Read
			err = addPaths(r, entry, landlock.Write)
		case "connect-tcp":
			err = addPorts(r, entry, landlock.ConnectTCP, abi)
		case "bind-tcp":
			err = addPorts(r, entry, landlock.BindTCP, abi)
		default:
			err = entry.Errorf("unknown key %q; a container's policy has read, write, connect-tcp and bind-tcp", entry.Key)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := checkRuleCount(r); err != nil {
		return nil, err
	}
	if r.HandledFS != 0 {
		for _, device := range alwaysWritable {
			r.Paths = append(r.Paths, landlock.PathRule{Path: device, Access: landlock.Read | landlock.WriteExisting, Optional: true})
		}
	} else if abi >= landlock.ABIRefer {
		// Once another ruleset handles files, this one would forbid moving them between directories.
		r.HandledFS = landlock.Refer
		r.Paths = []landlock.PathRule{{Path: "/", Access: landlock.Refer}}
	}
	return r, nil
}

func checkRuleCount(r *landlock.Ruleset) error {
	if count := len(r.Paths) + len(r.Ports); count > maxRules {
		return fmt.Errorf("the policy has %d rules; the limit is %d", count, maxRules)
	}
	return nil
}

func addPaths(r *landlock.Ruleset, entry policy.Entry, access landlock.Access) error {
	for _, inside := range entry.Values {
		if !path.IsAbs(inside) || strings.ContainsRune(inside, 0) {
			return entry.Errorf("%s %q: want an absolute path inside the container", entry.Key, inside)
		}
		// One policy serves many images, and a path that is missing allows nothing.
		r.Paths = append(r.Paths, landlock.PathRule{Path: inside, Access: access, Optional: true})
	}
	return nil
}

func addPorts(r *landlock.Ruleset, entry policy.Entry, access uint64, abi int) error {
	if abi < landlock.ABITCP {
		return entry.Errorf("%s needs Landlock ABI %d (Linux 6.7); this kernel has %d", entry.Key, landlock.ABITCP, abi)
	}
	r.HandledNet |= access
	for _, text := range entry.Values {
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return entry.Errorf("%s %q: want a port from 0 to 65535", entry.Key, text)
		}
		r.Ports = append(r.Ports, landlock.PortRule{Port: uint16(port), Access: access})
	}
	return nil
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
