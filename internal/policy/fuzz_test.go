package policy

import (
	"strings"
	"testing"
	"time"
)

// readsBack checks that what --explain would print gives the same policy again.
func readsBack(t *testing.T, p Policy) {
	text, err := p.TOML()
	if err != nil || len(text) > MaxFileSize {
		return
	}
	var again Policy
	if err := again.readText([]byte(text)); err != nil {
		t.Fatalf("%v, in:\n%s", err, text)
	}
	if second, _ := again.TOML(); second != text {
		t.Fatalf("%s\nwas read back as\n%s", text, second)
	}
}

func FuzzPolicyFile(f *testing.F) {
	f.Add("version = 1\nread = ['/a:/b', \"~\"]\nmemory = '1.5Gi'\ncpus = 0.5\ntimeout = 30\nstrict = true\nenv = 'A=\\n'")
	f.Add("\ufeff\"\" = 1\r\n[a.b]\nc = {d = [[1]]}")
	f.Add("allow-host = ['*.example.com:443']\npublish = [80]\nnet = “none”")
	f.Fuzz(func(t *testing.T, text string) {
		var p Policy
		if err := p.readText([]byte(text)); err == nil {
			readsBack(t, p)
		} else if !strings.HasPrefix(err.Error(), "line ") && len(text) <= MaxFileSize {
			t.Fatalf("%q names no line", err)
		}
	})
}

func FuzzFlags(f *testing.F) {
	f.Add("-w\n.:/work\n-m512M\n--cpus=500m\n-t\n1m 30s\n--strict\n--result=r\n--\ntrue")
	f.Fuzz(func(t *testing.T, lines string) {
		if strings.Contains(lines, "policy") {
			t.Skip("would read a file")
		}
		if p, _, err := Parse(strings.Split(lines, "\n")); err == nil {
			readsBack(t, p)
		}
	})
}

func FuzzSize(f *testing.F) {
	f.Add(" 1.5 Gi")
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseSize(text); err == nil && (size <= 0 || size > maxSize) {
			t.Fatalf("got %d", size)
		}
	})
}

func FuzzDuration(f *testing.F) {
	f.Add("1m 30s")
	f.Add("2.5d")
	f.Fuzz(func(t *testing.T, text string) {
		duration, err := ParseDuration(text)
		if again, _ := ParseDuration(duration.String()); err == nil && (duration < time.Nanosecond || again != duration) {
			t.Fatalf("got %v, and from that %v", duration, again)
		}
	})
}
