package oci

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/landlock"
	"github.com/lockrun/lockrun/profiles"
)

func TestPolicyHandlesWhatItNames(t *testing.T) {
	const abi = landlock.ABIUnixSocket
	all := landlock.AllAccess(abi) &^ landlock.Connect
	for text, want := range map[string]landlock.Ruleset{
		"read = ['/']":                               {HandledFS: all},
		"write = []":                                 {HandledFS: all &^ landlock.Read},
		"write = '/a'\nread = '/b'":                  {HandledFS: all},
		"connect-tcp = []":                           {HandledFS: landlock.Refer, HandledNet: landlock.ConnectTCP},
		"write = []\nbind-tcp = [80, 81]":            {HandledFS: all &^ landlock.Read, HandledNet: landlock.BindTCP},
		"connect-unix = []":                          {HandledFS: landlock.Refer | landlock.Connect},
		"connect-unix = []\nread = '/'":              {HandledFS: all | landlock.Connect},
		"scope = 'signal'":                           {HandledFS: landlock.Refer, Scopes: 2},
		"scope = ['abstract-unix-socket', 'signal']": {HandledFS: landlock.Refer, Scopes: landlock.AllScopes(abi)},
	} {
		got, err := policyRuleset([]byte(text), abi, nil)
		if err != nil || got.HandledFS != want.HandledFS || got.HandledNet != want.HandledNet || got.Scopes != want.Scopes {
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
		{"scope = ['signal']", 5, "scope needs Landlock ABI 6 (Linux 6.12); this kernel has 5"},
		{"connect-unix = []", 8, "connect-unix needs Landlock ABI 9"},
		{"connect-unix = []\nbest-effort = false", 8, "ABI 9"},
		{"connect-unix = ['@name']", 9, "absolute path"},
		{"scope = ['signals']", 6, "abstract-unix-socket or signal"},
		{"scope = []", 6, "abstract-unix-socket or signal"},
		{"best-effort = true", 6, "empty"},
		{"read = '/'\nbest-effort = 'yes'", 6, "line 2: best-effort: want true or false"},
		{"read = '/'\nbest-effort = true", 0, "no Landlock"},
		{"scope = ['signals']\nbest-effort = true", 5, "abstract-unix-socket or signal"},
		{"read = [" + strings.Repeat("'/',", maxRules+1) + "]", 6, "limit"},
	} {
		if _, err := policyRuleset([]byte(c.text), c.abi, nil); err == nil || !strings.Contains(err.Error(), c.words) {
			t.Errorf("%.40q: got %v, want %q", c.text, err, c.words)
		}
	}
}

func TestBestEffortNamesEachKeyThatItLeavesOut(t *testing.T) {
	const text = "best-effort = true\nbind-tcp = [80]\nscope = ['signal']\nconnect-unix = ['/run']"
	for abi, want := range map[int][]string{3: {"bind-tcp", "scope", "connect-unix"}, 5: {"scope", "connect-unix"}, 8: {"connect-unix"}, 9: nil} {
		var skipped []string
		got, err := policyRuleset([]byte(text), abi, func(e event.Event) { skipped = append(skipped, e.(event.LandlockKeySkipped).Key) })
		if err != nil || !slices.Equal(skipped, want) || (got == nil) != (abi == 3) {
			t.Fatalf("ABI %d: got %+v without %q, %v", abi, got, skipped, err)
		}
		if got != nil && (got.HandledNet == 0 || (got.Scopes != 0) != (abi >= 6) || (got.HandledFS&landlock.Connect != 0) != (abi >= 9)) {
			t.Errorf("ABI %d: got %+v", abi, got)
		}
	}
}

func TestPolicyKeysFollowTheABI(t *testing.T) {
	for abi, want := range map[int]string{0: "", 1: "read,write", 6: "bind-tcp,connect-tcp,read,scope,write", 9: "bind-tcp,connect-tcp,connect-unix,read,scope,write"} {
		if got := enforceableKeys(abi); got != want {
			t.Errorf("ABI %d: got %q", abi, got)
		}
	}
}

func TestShippedProfilesSuitTheirOldestABI(t *testing.T) {
	oldest := map[string]int{"readonly.toml": 1, "service.toml": 1, "isolated.toml": landlock.ABIScopes}
	entries, err := profiles.Files.ReadDir(".")
	if err != nil || len(entries) == 0 {
		t.Fatal(entries, err)
	}
	for _, entry := range entries {
		text, _ := profiles.Files.ReadFile(entry.Name())
		if _, err := policyRuleset(text, oldest[entry.Name()], nil); err != nil {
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
