package policy

import (
	"os"
	"testing"
)

func TestParseDevice(t *testing.T) {
	cwd, _ := os.Getwd()
	for text, want := range map[string]Device{
		"/dev/a":                 {Share: Share{Source: "/dev/a"}},
		"/dev/a:rwm":             {Share: Share{Source: "/dev/a"}},
		"/dev/a:/dev/b:rw":       {Share: Share{Source: "/dev/a", Dest: "/dev/b"}},
		"/dev/by-path/pci-0:0.1": {Share: Share{Source: "/dev/by-path/pci-0:0.1"}},
		"/dev=a":                 {Share: Share{Source: "/dev=a"}},
		"./a=b":                  {Share: Share{Source: cwd + "/a=b"}},
		"nvidia.com/gpu=0:1":     {CDIName: "nvidia.com/gpu=0:1"},
	} {
		if got, err := parseDevice(text); err != nil || got != want {
			t.Errorf("%s: got %+v, %v; want %+v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "/dev/a:r", "/dev/a:/dev/b:ro", "/dev/a:m", "a/b=\x00"} {
		if got, err := parseDevice(text); err == nil {
			t.Errorf("%q: got %+v, want an error", text, got)
		}
	}
}

func TestGPUsInAFile(t *testing.T) {
	for value, want := range map[string]string{`0`: "0", `"all"`: "all", `"none"`: "", `"2, 01,2"`: "2,1"} {
		if p, err := ReadText([]byte("gpu = " + value)); err != nil || p.GPU != want {
			t.Errorf("%s: got %q, %v; want %q", value, p.GPU, err, want)
		}
	}
}
