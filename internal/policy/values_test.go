package policy

import (
	"testing"
	"time"

	"github.com/lockrun/lockrun/internal/sys/bytesize"
)

func TestParseSize(t *testing.T) {
	for want, texts := range map[int64][]string{
		512 << 20: {"512m", "512M", "512MB", "512MiB", "512Mi", "512 mb", " 512M ", "0.5G", "536870912"},
		1536:      {"1.5k", "1536B"},
		0:         {"", "0", "-1", "M", "12Q", "1,5G", "1 024", "512i", "512MM", "0.1", "nan", "inf", "1e30", "9999999P"},
	} {
		for _, text := range texts {
			if got, err := ParseSize(text); got != want || (err != nil) != (want == 0) {
				t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
			}
		}
	}
}

func TestFormatSize(t *testing.T) {
	for size, want := range map[int64]string{0: "0", 1000: "1000", 1024: "1K", 1536 << 20: "1536M", 1 << 30: "1G", 1 << 50: "1024T"} {
		if got := bytesize.Format(size); got != want {
			t.Errorf("bytesize.Format(%d) = %q, want %q", size, got, want)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for want, texts := range map[time.Duration][]string{
		90 * time.Second:       {"90", "90s", "90 S", "1.5m", "1m30s", "1m 30s", " 90 "},
		250 * time.Millisecond: {"0.25", "250ms"},
		48 * time.Hour:         {"2d", "48h"},
		0:                      {"", "0", "-1", "-1s", "soon", "1 30", "1 .5", "1:30", "1,5", "1m30", "d", "nan", "inf", "1e30", "99999d"},
	} {
		for _, text := range texts {
			if got, err := ParseDuration(text); got != want || (err != nil) != (want == 0) {
				t.Errorf("ParseDuration(%q) = %v, %v; want %v", text, got, err, want)
			}
		}
	}
}

func TestParseCPUs(t *testing.T) {
	for text, want := range map[string]float64{"2": 2, "0.5": 0.5, "500m": 0.5, "0": 0, "1m": 0, "nan": 0, "inf": 0, "0,5": 0, "": 0} {
		if got, err := parseCPUs(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("parseCPUs(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestParseShare(t *testing.T) {
	t.Chdir("/usr")
	t.Setenv("HOME", "/home/me")
	for text, want := range map[string]Share{
		".":           {Source: "/usr"},
		"../a//b/":    {Source: "/a/b"},
		"~":           {Source: "/home/me"},
		"~/a:/b/../c": {Source: "/home/me/a", Dest: "/c"},
		"~a":          {Source: "/usr/~a"},
		"/at 12:30":   {Source: "/at 12:30"},
		"/a:b:/c":     {Source: "/a:b", Dest: "/c"},
	} {
		if got, err := parseShare(text); got != want || err != nil {
			t.Errorf("parseShare(%q) = %+v, %v; want %+v", text, got, err, want)
		}
	}
	for _, text := range []string{"", ":/b", "/a:/b:ro", "/a\x00", "/a:/b\x00"} {
		if got, err := parseShare(text); err == nil {
			t.Errorf("parseShare(%q) = %+v, want an error", text, got)
		}
	}
}
