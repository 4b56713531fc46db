package faults_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/lockrun/lockrun/test/testbed"
)

func numbered(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// config returns a config.json with more fields, at the top and in the linux section.
func config(top, linux string) string {
	return `{"root": {"path": "."}, "process": {"args": ["true"], "cwd": "/"}, ` + top + ` "linux": {` + linux + `}}`
}

func TestOversizedInputIsRefusedInBoundedMemory(t *testing.T) {
	s := newSite(t)
	const policy, bundle, profile = "--policy config.json -- true", "run NAME", "--seccomp config.json -- true"
	rules := `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [` +
		numbered(4097, `{"names": ["sync"], "action": "SCMP_ACT_LOG", "args": [{"op": "SCMP_CMP_EQ", "value": %d}]},`) + `{"action": "SCMP_ACT_LOG"}]}`
	for _, test := range []struct{ args, text, want string }{
		{"--policy /dev/zero -- true", "", "limit of 1024 KiB"},
		{"--seccomp /dev/zero -- true", "", "limit of 4096 KiB"},
		{"exec --process /dev/zero NAME", "", "limit of 16384 KiB"},
		{policy, numbered(100_000, "k%d=1\n"), "at most 256 keys"},
		{policy, "a={" + numbered(100_000, "k%d=1,") + "z=1}", "no tables"},
		{policy, "a" + strings.Repeat(".a", 500_000) + "=1", "no tables"},
		{policy, "a=" + strings.Repeat("[", 1_000_000), "nested"},
		{policy, "read=[" + numbered(4097, "'/%d',") + "]", "limit is 4096"},
		{policy, "memory='" + strings.Repeat("x", 1_000_000) + "'", "want a size"},
		{profile, rules, "limit is 4096"},
		{bundle, config(`"mounts": [`+strings.Repeat("{},", 5_000_000)+"{}],", ""), "limit is 262144"},
		{bundle, config(`"mounts": [`+strings.Repeat("{},", 16384)+"{}],", ""), "limit is 16384"},
		{bundle, config("", `"maskedPaths": [`+numbered(16384, `"/%d",`)+`"/"]`), "limit is 16384"},
		{bundle, config("", `"resources": {"devices": [`+strings.Repeat("{},", 4096)+"{}]}"), "limit is 4096"},
		{bundle, config(`"annotations": {"run.lockrun.policy": "read=[`+numbered(4097, "'/%d',")+`]"},`, ""), "limit is 4096"},
		{bundle, strings.Repeat("[", 10_000_000), "depth"},
	} {
		testbed.WriteFile(t, s.dir+"/config.json", test.text, 0o644)
		cmd := s.command(strings.Fields(test.args)...)
		outcome := s.start(cmd)()
		if !isOrderly(outcome) || !strings.Contains(outcome.Stderr, test.want) || len(outcome.Stderr) > 20_000 {
			t.Errorf("want a short refusal with %q: %v", test.want, outcome)
		}
		if mebibytes := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss >> 10; mebibytes > 256 {
			t.Errorf("%s, %.40s: took %d MiB", test.args, test.text, mebibytes)
		}
	}
}

const hostile = "MARK\x1b[2J\a\r\u009b2J\u202e\x7f\nforged"

// wantEscaped checks that text mentions the hostile name, with no raw control character and no forged line.
func wantEscaped(t *testing.T, what, text string) {
	t.Helper()
	raw := func(r rune) bool { return r != '\n' && r != '\t' && !unicode.IsGraphic(r) }
	if !strings.Contains(text, "MARK") || strings.Contains(text, "\nforged") || strings.ContainsFunc(text, raw) {
		t.Errorf("%s: got %q", what, text)
	}
}

func TestNamesFromASandboxAreEscaped(t *testing.T) {
	s := newSite(t)
	changed := s.start(s.command("--cow", ".", "--result", s.home+"/result", "--", "touch", hostile))()
	wantEscaped(t, "the list of changes", changed.Stderr)
	wantEscaped(t, "the result", testbed.ReadFile(t, s.home+"/result"))

	testbed.WriteFile(t, s.dir+"/script", "#!/"+hostile, 0o755)
	wantEscaped(t, "a missing interpreter", s.start(s.command("--", "./script"))().Stderr)
	testbed.Must(t, os.Mkdir(s.dir+"/"+hostile, 0o755))
	wantEscaped(t, "--explain", s.ok("--explain", "-r", hostile))

	testbed.WriteFile(t, s.dir+"/image.tar", string(testbed.Layer(t, hostile+" link=missing")), 0o644)
	wantEscaped(t, "an image's entry", s.start(s.command("image", "import", "image.tar", "NAME"))().Stderr)
}

func TestNamesFromAContainerAreEscaped(t *testing.T) {
	s := newSite(t)
	s.bundle("sleep 1000; : '" + hostile + "'")
	s.ok("run", "--detach", "NAME")
	wantEscaped(t, "ps", s.ok("ps", "NAME", "-efww"))
	for _, format := range []string{"text", "json"} {
		failed := s.start(s.command("--log", format, "--log-format", format, "exec", "--cwd", "/"+hostile, "NAME", "true"))()
		wantEscaped(t, "stderr", failed.Stderr)
		wantEscaped(t, "the log", testbed.ReadFile(t, s.dir+"/"+format))
	}
	var entry struct{ Msg string }
	testbed.Must(t, json.Unmarshal([]byte(testbed.ReadFile(t, s.dir+"/json")), &entry))
	wantEscaped(t, "what an engine shows of the log", entry.Msg)
}

func TestNamesFromABoxAreEscaped(t *testing.T) {
	s := newSite(t)
	t.Cleanup(func() { s.ok("box", "rm", "--force", "NAME") })
	s.ok("box", "create", "NAME")
	s.ok("box", "exec", "NAME", "--", "sh", "-ec", `mkdir "$0"; ln -s "$0" "$0/link"`, hostile)
	s.ok("box", "exec", "NAME", "--detach", "--", "true", hostile)
	for _, args := range [][]string{{"diff"}, {"diff", "--json"}, {"jobs"}, {"jobs", "--json"}, {"read", hostile}, {"read", "--json", hostile}} {
		outcome := s.start(s.command(append([]string{"box", args[0], "NAME"}, args[1:]...)...))()
		wantEscaped(t, fmt.Sprintf("%q", args), outcome.Stdout+outcome.Stderr)
	}
}
