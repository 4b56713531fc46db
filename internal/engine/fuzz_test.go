package engine

import (
	"encoding/json"
	"math/bits"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// This reaches the parsers of namespaces, rlimits, capabilities, sysctls and mount options.
func FuzzValidate(f *testing.F) {
	f.Add([]byte(`{"root": {}, "hostname": "h", "mounts": [{"destination": "/a", "source": "/b", "options": ["rbind", "rro", "rslave", "size=1"]}],
		"process": {"args": ["a"], "cwd": "/", "env": ["A=b"], "rlimits": [{"type": "RLIMIT_NOFILE", "soft": 1, "hard": 2}],
			"capabilities": {"ambient": ["CAP_KILL"]}, "execCPUAffinity": {"final": "0-3,7"}, "scheduler": {"policy": "SCHED_IDLE"}},
		"linux": {"namespaces": [{"type": "uts"}, {"type": "network"}, {"type": "mount"}], "sysctl": {"net.ipv4.ip_forward": "1"},
			"memoryPolicy": {"mode": "MPOL_BIND", "nodes": "0"}, "devices": [{"type": "c"}]}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var spec specs.Spec
		if json.Unmarshal(text, &spec) != nil {
			return
		}
		if _, err := validate(&spec, nil); err != nil {
			return
		}
		if spec.Process != nil {
			parseCapabilities(spec.Process.Capabilities, nil)
		}
		for name := range spec.Linux.Sysctl {
			if strings.Contains("/"+sysctlPath(name)+"/", "/../") {
				t.Fatalf("the sysctl %q leaves its directory", name)
			}
		}
	})
}

func FuzzParseSet(f *testing.F) {
	f.Add("0-3, 8191")
	f.Fuzz(func(t *testing.T, text string) {
		set, count, err := parseSet(text)
		members := 0
		for _, word := range set {
			members += bits.OnesCount64(word)
		}
		if err == nil && (members > count || (members == 0) != (count == 0)) {
			t.Fatalf("%d members, counted as %d", members, count)
		}
	})
}
