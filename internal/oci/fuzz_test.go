package oci

import (
	"os"
	"path"
	"testing"

	"github.com/lockrun/lockrun/internal/landlock"
)

func FuzzConfig(f *testing.F) {
	dir := f.TempDir()
	if err := WriteSpec(dir, true); err != nil {
		f.Fatal(err)
	}
	starting, _ := os.ReadFile(dir + "/" + ConfigName)
	f.Add(starting)
	f.Add([]byte(`{"root": {"path": "r"}, "linux": {"resources": {}}, "hooks": {"poststop": [{"path": "/a", "timeout": 1}]}, "x": null,
		"annotations": {"run.lockrun.policy": "read = '/'", "run.lockrun.profile": "readonly"}, "mounts": [{"type": "bind", "source": "s"}],
		"process": {"noNewPrivileges": true, "landlock": {"handledAccess": {"handledAccessFS": ["execute"], "handledAccessNetwork": ["bind"]},
		"rules": {"pathBeneath": [{"allowedAccess": ["execute"], "paths": ["/"]}], "networkPort": [{"allowedAccess": ["bind"], "ports": [80]}]}}}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		c, err := parseConfig(text, "/bundle", nil)
		if err != nil {
			return
		}
		if !path.IsAbs(c.Root.Path) || nullID(text) != "" {
			t.Fatalf("accepted, with the root %q", c.Root.Path)
		}
		rulesets, err := containerRulesets("", c, nil)
		if _, asked := c.Annotations[policyAnnotation]; asked && err == nil && len(rulesets) == 0 && len(c.Annotations) == 1 {
			t.Fatal("the policy was dropped")
		}
	})
}

func FuzzContainerPolicy(f *testing.F) {
	f.Add("read = ['/']\nwrite = '/tmp'\nconnect-tcp = [443]\nbind-tcp = []", uint8(6))
	f.Add("scope = 'signal'\nconnect-unix = ['/run']\nbest-effort = true", uint8(6))
	f.Fuzz(func(t *testing.T, text string, abi uint8) {
		r, err := policyRuleset([]byte(text), int(abi%12), nil)
		if err != nil || r == nil {
			return
		}
		if r.HandledFS&^landlock.Refer == 0 && r.HandledNet == 0 && r.Scopes == 0 {
			t.Fatal("a policy that restricts nothing was accepted")
		}
		for _, rule := range r.Paths {
			if !path.IsAbs(rule.Path) {
				t.Fatalf("a rule for %q", rule.Path)
			}
		}
	})
}
