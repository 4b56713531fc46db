package hostcheck

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestAppArmorFixForAProgramFromPipOrNpm(t *testing.T) {
	fix := appArmorFix("/home/me/my venv/bin/lockrun")
	shipped, err := os.ReadFile("../../packaging/apparmor/lockrun")
	if err != nil {
		t.Fatal(err)
	}
	profile := regexp.MustCompile(`(?m)^profile .*`).Find(shipped)
	for _, want := range []string{"install '/home/me/my venv/bin/lockrun' /usr/local/bin/lockrun", string(profile) + " userns, }", "LOCKRUN_BIN"} {
		if profile == nil || !strings.Contains(fix, want) {
			t.Errorf("%q lacks %q", fix, want)
		}
	}
	if fix := appArmorFix("/usr/local/bin/lockrun"); strings.Contains(fix, "LOCKRUN_BIN") {
		t.Errorf("a program in the right place needs no copy: %q", fix)
	}
}
