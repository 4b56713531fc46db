package oci

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/profiles"
)

func TestPolicyHandlesWhatItNames(t *testing.T) {
	const abi = 6
	all := landlock.AllAccess(abi)
	for text, want := range map[string]landlock.Ruleset{
		"read = ['/']":                    {HandledFS: all},
		"write = []":                      {HandledFS: all &^ landlock.Read},
		"write = '/a'\nread = '/b'":       {HandledFS: all},
		"connect-tcp = []":                {HandledFS: landlock.Refer, HandledNet: landlock.ConnectTCP},
		"write = []\nbind-tcp = [80, 81]": {HandledFS: all &^ landlock.Read, HandledNet: landlock.BindTCP},
	} {
		got, err := policyRuleset([]byte(text), abi)
		if err != nil || got.HandledFS != want.HandledFS || got.HandledNet != want.HandledNet {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestPolicyMistakes(t *testing.T) {
	for _, c := range []struct {
		text  string
		abi   int
		words string
	}{
		{"# nothing", 6, "empty"},
		{"read = ['/']", 0, "no Landlock"},
		{"read = ['etc']", 6, "absolute path"},
		{"read = ['/']\nmemory = '1G'", 6, `line 2: unknown key "memory"`},
		{"bind-tcp = [65536]", 6, "port"},
		{"bind-tcp = [80]", 3, "ABI 4"},
		{"read = [" + strings.Repeat("'/',", maxRules+1) + "]", 6, "limit"},
	} {
		if _, err := policyRuleset([]byte(c.text), c.abi); err == nil || !strings.Contains(err.Error(), c.words) {
			t.Errorf("%.40q: got %v, want %q", c.text, err, c.words)
		}
	}
}

func TestShippedProfilesSuitTheOldestABI(t *testing.T) {
	entries, err := profiles.Files.ReadDir(".")
	if err != nil || len(entries) == 0 {
		t.Fatal(entries, err)
	}
	for _, entry := range entries {
		text, _ := profiles.Files.ReadFile(entry.Name())
		if _, err := policyRuleset(text, 1); err != nil {
			t.Errorf("%s: %v", entry.Name(), err)
		}
	}
}

func TestLandlockField(t *testing.T) {
	const both = `"handledAccess": {"handledAccessFS": ["execute", "truncate"], "handledAccessNetwork": ["bind"]},
		"rules": {"pathBeneath": [{"allowedAccess": ["execute"], "paths": ["/bin"]}], "networkPort": [{"allowedAccess": ["bind"], "ports": [80, "81"]}]}`
	for _, c := range []struct {
		text    string
		abi     int
		want    *landlock.Ruleset
		refusal string
	}{
		{both, 4, &landlock.Ruleset{
			HandledFS: 1 | 1<<14, HandledNet: landlock.BindTCP, Paths: []landlock.PathRule{{Path: "/bin", Access: 1}},
			Ports: []landlock.PortRule{{Port: 80, Access: landlock.BindTCP}, {Port: 81, Access: landlock.BindTCP}},
		}, ""},
		{both, 2, nil, "cannot handle [truncate bind]"},
		{both + `, "enableBestEffort": true`, 2, &landlock.Ruleset{HandledFS: 1, Paths: []landlock.PathRule{{Path: "/bin", Access: 1, Optional: true}}}, ""},
		{both + `, "enableBestEffort": true`, 0, nil, ""},
		{"", 4, nil, "lists nothing"},
		{strings.Replace(both, "truncate", "fly", 1), 4, nil, `unknown access right "fly"`},
		{strings.Replace(both, `["execute"]`, `["read_dir"]`, 1), 4, nil, "does not list"},
		{strings.Replace(both, "80", "65536", 1), 4, nil, "not a port"},
	} {
		var field landlockField
		if err := json.Unmarshal([]byte("{"+c.text+"}"), &field); err != nil {
			t.Fatal(err)
		}
		got, err := field.ruleset(c.abi, nil)
		if !reflect.DeepEqual(got, c.want) || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("ABI %d, %s: got %+v, %v", c.abi, c.text, got, err)
		}
	}
}
