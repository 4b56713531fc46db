package seccomp

import (
	"bytes"
	"encoding/json"

	moby "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	libseccomp "github.com/seccomp/libseccomp-golang"
)

// Typos are the parts of a profile that have no effect. They are not errors, because Docker accepts them.
type Typos struct {
	// Calls are the unknown names in rules that were to deny what the profile otherwise allows.
	Calls []string
	// Key names the first unknown key, if there is one.
	Key error
}

func allows(action specs.LinuxSeccompAction) bool {
	return action == specs.ActAllow || action == specs.ActLog
}

func unknownDeniedCalls(profile *specs.LinuxSeccomp) (unknown []string) {
	if !allows(profile.DefaultAction) {
		return nil
	}
	for _, rule := range profile.Syscalls {
		if allows(rule.Action) {
			continue
		}
		for _, name := range rule.Names {
			// libseccomp also knows the calls that only other architectures have.
			if _, err := libseccomp.GetSyscallFromName(name); err != nil && recentCalls[name] == 0 {
				unknown = append(unknown, name)
			}
		}
	}
	return unknown
}

func checkKeys(text []byte) error {
	// Podman's profiles give each errno by name as well as by number.
	var known struct {
		moby.Seccomp
		DefaultErrno any `json:"defaultErrno"`
		Syscalls     []struct {
			moby.Syscall
			Errno any `json:"errno"`
		} `json:"syscalls"`
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode(&known)
}
