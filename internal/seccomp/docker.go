package seccomp

import (
	"errors"
	"fmt"

	moby "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/sys/safejson"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

const maxProfileSize = 4 << 20

// A Docker profile's rules depend on the process's capabilities, and a sandbox has none.
func withoutCapabilities() *specs.Spec {
	return &specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{}}}
}

// DefaultProfile returns Docker's allow-list for a process without capabilities.
func DefaultProfile() (*specs.LinuxSeccomp, error) {
	return moby.GetDefaultProfile(withoutCapabilities())
}

// ReadProfile reads a profile in Docker's format, for a process without capabilities.
func ReadProfile(path string) (*specs.LinuxSeccomp, Typos, error) {
	text, err := textfile.Read(path, maxProfileSize)
	if err != nil {
		return nil, Typos{}, err
	}
	var parsed moby.Seccomp
	if err := safejson.Decode(text, &parsed); err != nil {
		return nil, Typos{}, fmt.Errorf("%s: %w", path, err)
	}
	for _, rule := range parsed.Syscalls {
		if rule == nil {
			return nil, Typos{}, fmt.Errorf("%s: a rule in syscalls is null", path)
		}
	}
	profile, err := moby.LoadProfile(string(text), withoutCapabilities())
	switch {
	case err != nil:
	case profile == nil:
		err = errors.New("the profile has no defaultAction")
	case profile.ListenerPath != "":
		err = errors.New("listenerPath works only in OCI containers")
	}
	if err != nil {
		return nil, Typos{}, fmt.Errorf("%s: %w", path, err)
	}
	return profile, Typos{Calls: unknownDeniedCalls(profile), Key: checkKeys(text)}, nil
}
