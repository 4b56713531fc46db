package oci

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
)

// landlockField is process.landlock as runtime-spec pull request 1241 proposes it. It is experimental.
type landlockField struct {
	HandledAccess struct {
		FS      []string `json:"handledAccessFS"`
		Network []string `json:"handledAccessNetwork"`
	} `json:"handledAccess"`
	Rules struct {
		PathBeneath []struct {
			AllowedAccess []string `json:"allowedAccess"`
			Paths         []string `json:"paths"`
		} `json:"pathBeneath"`
		NetworkPort []struct {
			AllowedAccess []string `json:"allowedAccess"`
			// The proposal's schema has strings, and its example numbers.
			Ports []json.Number `json:"ports"`
		} `json:"networkPort"`
	} `json:"rules"`
	EnableBestEffort bool `json:"enableBestEffort"`
}

// The proposal's names for the rights, each at its bit.
var (
	fileRights = []string{
		"execute", "write_file", "read_file", "read_dir", "remove_dir", "remove_file", "make_char", "make_dir",
		"make_reg", "make_sock", "make_fifo", "make_block", "make_sym", "refer", "truncate", "ioctl_dev",
	}
	networkRights = []string{"bind", "connect"}
)

// ruleset returns the process's own ruleset, or nil.
func (p *Process) ruleset(events event.Sink) (*landlock.Ruleset, error) {
	if p.Landlock == nil {
		return nil, nil
	}
	if !p.NoNewPrivileges {
		return nil, errors.New("process.landlock needs process.noNewPrivileges")
	}
	ruleset, err := p.Landlock.ruleset(landlock.KernelABI(), events)
	if err != nil {
		return nil, fmt.Errorf("process.landlock: %w", err)
	}
	return ruleset, nil
}

// rights returns the bits for names, all of which must be among those allowed.
func rights(names, known []string, allowed uint64) (bits uint64, err error) {
	for _, name := range names {
		bit := slices.Index(known, name)
		if bit < 0 {
			return 0, fmt.Errorf("unknown access right %q", name)
		}
		if allowed>>bit&1 == 0 {
			return 0, fmt.Errorf("a rule allows %q, which handledAccess does not list", name)
		}
		bits |= 1 << bit
	}
	return bits, nil
}

func (f *landlockField) ruleset(abi int, events event.Sink) (*landlock.Ruleset, error) {
	const all = ^uint64(0)
	files, filesErr := rights(f.HandledAccess.FS, fileRights, all)
	network, networkErr := rights(f.HandledAccess.Network, networkRights, all)
	if err := errors.Join(filesErr, networkErr); err != nil {
		return nil, err
	}
	if files|network == 0 {
		return nil, errors.New("handledAccess lists nothing")
	}
	r := &landlock.Ruleset{HandledFS: landlock.Access(files) & landlock.AllAccess(abi)}
	if abi >= landlock.ABITCP {
		r.HandledNet = network
	}
	if uint64(r.HandledFS) != files || r.HandledNet != network {
		unsupported := append(namesOf(files&^uint64(r.HandledFS), fileRights), namesOf(network&^r.HandledNet, networkRights)...)
		if !f.EnableBestEffort {
			return nil, fmt.Errorf("this kernel's Landlock ABI %d cannot handle %v, and enableBestEffort is not set", abi, unsupported)
		}
		events.Emit(event.LandlockRightsUnsupported{ABI: abi, Rights: unsupported})
	}
	if err := f.addRules(r, files, network); err != nil || r.HandledFS == 0 && r.HandledNet == 0 {
		return nil, err
	}
	return r, nil
}

func (f *landlockField) addRules(r *landlock.Ruleset, files, network uint64) error {
	for _, rule := range f.Rules.PathBeneath {
		access, err := rights(rule.AllowedAccess, fileRights, files)
		if err != nil {
			return err
		}
		for _, path := range rule.Paths {
			r.Paths = append(r.Paths, landlock.PathRule{Path: path, Access: landlock.Access(access), Optional: f.EnableBestEffort})
		}
	}
	for _, rule := range f.Rules.NetworkPort {
		access, err := rights(rule.AllowedAccess, networkRights, network)
		if err != nil {
			return err
		}
		for _, text := range rule.Ports {
			port, err := strconv.ParseUint(string(text), 10, 16)
			if err != nil {
				return fmt.Errorf("%q is not a port", text)
			}
			if access&r.HandledNet != 0 {
				r.Ports = append(r.Ports, landlock.PortRule{Port: uint16(port), Access: access})
			}
		}
	}
	return checkRuleCount(r)
}

func namesOf(bits uint64, known []string) (names []string) {
	for bit, name := range known {
		if bits>>bit&1 != 0 {
			names = append(names, name)
		}
	}
	return names
}
