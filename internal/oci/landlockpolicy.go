package oci

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/internal/policy"
)

const (
	maxRules      = 4096
	bestEffortKey = "best-effort"
)

// alwaysWritable stay usable under any policy. A container's ptys are its own.
var alwaysWritable = slices.Concat(landlock.PlainDevices, []string{"/dev/pts"})

// policyKey is a key that restricts something, with the first Landlock ABI and Linux release that can enforce it.
type policyKey struct {
	name  string
	abi   int
	linux string
}

var policyKeys = []policyKey{
	{"bind-tcp", landlock.ABITCP, "6.7"},
	{"connect-tcp", landlock.ABITCP, "6.7"},
	{"connect-unix", landlock.ABIUnixSocket, "7.1"},
	{"read", 1, "5.13"},
	{"scope", landlock.ABIScopes, "6.12"},
	{"write", 1, "5.13"},
}

// enforceableKeys lists the keys that an ABI can enforce, with commas between them.
func enforceableKeys(abi int) string {
	var names []string
	for _, key := range policyKeys {
		if abi >= key.abi {
			names = append(names, key.name)
		}
	}
	return strings.Join(names, ",")
}

// policyRuleset restricts each kind of access whose key is present, even as an empty list.
// It returns nil if best-effort has left out every key.
func policyRuleset(text []byte, abi int, events event.Sink) (*landlock.Ruleset, error) {
	entries, err := policy.Entries(text)
	if err != nil {
		return nil, err
	}
	entries, bestEffort, err := cutBestEffort(entries)
	switch {
	case err != nil:
		return nil, err
	case len(entries) == 0:
		return nil, errors.New("the policy is empty: it needs read, write, connect-tcp, bind-tcp, connect-unix or scope")
	case abi == 0:
		return nil, errors.New("this kernel has no Landlock")
	}
	r := &landlock.Ruleset{}
	for _, entry := range entries {
		target := r
		if i := slices.IndexFunc(policyKeys, func(key policyKey) bool { return key.name == entry.Key && abi < key.abi }); i >= 0 {
			key := policyKeys[i]
			if !bestEffort {
				return nil, entry.Errorf("%s needs Landlock ABI %d (Linux %s); this kernel has %d", key.name, key.abi, key.linux, abi)
			}
			events.Emit(event.LandlockKeySkipped{Key: key.name, Linux: key.linux})
			target = &landlock.Ruleset{} // its values are still checked, so that a mistake shows on every kernel
		}
		if err := addEntry(target, entry, abi); err != nil {
			return nil, err
		}
	}
	if err := checkRuleCount(r); err != nil || r.HandledFS == 0 && r.HandledNet == 0 && r.Scopes == 0 {
		return nil, err
	}
	addImpliedRules(r, abi, events)
	return r, nil
}

func cutBestEffort(entries []policy.Entry) (others []policy.Entry, isSet bool, err error) {
	for _, entry := range entries {
		if entry.Key != bestEffortKey {
			others = append(others, entry)
		} else if entry.IsList || entry.Values[0] != "true" && entry.Values[0] != "false" {
			return nil, false, entry.Errorf("%s: want true or false", entry.Key)
		} else {
			isSet = entry.Values[0] == "true"
		}
	}
	return others, isSet, nil
}

func addEntry(r *landlock.Ruleset, entry policy.Entry, abi int) error {
	// Only connect-unix concerns Unix sockets, because containers reach services through sockets in their volumes.
	files := landlock.AllAccess(abi) &^ landlock.Connect
	switch entry.Key {
	case "read": // it restricts writing too
		return addPaths(r, entry, files, landlock.Read)
	case "write":
		return addPaths(r, entry, files&^landlock.Read, landlock.Write&^landlock.Connect)
	case "connect-unix":
		return addPaths(r, entry, landlock.Connect, landlock.Connect)
	case "connect-tcp":
		return addPorts(r, entry, landlock.ConnectTCP)
	case "bind-tcp":
		return addPorts(r, entry, landlock.BindTCP)
	case "scope":
		return addScopes(r, entry)
	}
	return entry.Errorf("unknown key %q; a container's policy has read, write, connect-tcp, bind-tcp, connect-unix, scope and %s", entry.Key, bestEffortKey)
}

// addImpliedRules allows what no policy means to forbid.
func addImpliedRules(r *landlock.Ruleset, abi int, events event.Sink) {
	if r.HandledFS&^landlock.Connect != 0 {
		for _, device := range alwaysWritable {
			r.Paths = append(r.Paths, landlock.PathRule{Path: device, Access: landlock.Read | landlock.WriteExisting, Optional: true})
		}
		if abi < landlock.ABITruncate {
			events.Emit(event.TruncateUnrestricted{})
		}
	} else if abi >= landlock.ABIRefer {
		// Once any ruleset handles files, this one would forbid moving them between directories.
		r.HandledFS |= landlock.Refer
		r.Paths = append(r.Paths, landlock.PathRule{Path: "/", Access: landlock.Refer})
	}
}

func checkRuleCount(r *landlock.Ruleset) error {
	if count := len(r.Paths) + len(r.Ports); count > maxRules {
		return fmt.Errorf("the policy has %d rules; the limit is %d", count, maxRules)
	}
	return nil
}

func addPaths(r *landlock.Ruleset, entry policy.Entry, handled, allowed landlock.Access) error {
	r.HandledFS |= handled
	for _, inside := range entry.Values {
		if !path.IsAbs(inside) || strings.ContainsRune(inside, 0) {
			return entry.Errorf("%s %q: want an absolute path inside the container", entry.Key, inside)
		}
		// One policy serves many images, and a path that is missing allows nothing.
		r.Paths = append(r.Paths, landlock.PathRule{Path: inside, Access: allowed, Optional: true})
	}
	return nil
}

func addPorts(r *landlock.Ruleset, entry policy.Entry, access uint64) error {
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

func addScopes(r *landlock.Ruleset, entry policy.Entry) error {
	const want = "want abstract-unix-socket or signal"
	if len(entry.Values) == 0 { // for every other key, that is the strictest value
		return entry.Errorf("an empty scope restricts nothing: %s", want)
	}
	for _, name := range entry.Values {
		switch name {
		case "abstract-unix-socket":
			r.Scopes |= ll.ScopeAbstractUnixSocket
		case "signal":
			r.Scopes |= ll.ScopeSignal
		default:
			return entry.Errorf("scope %q: %s", name, want)
		}
	}
	return nil
}
