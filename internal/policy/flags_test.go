package policy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockrun/lockrun/internal/cli"
)

func TestParseEveryFlag(t *testing.T) {
	want := Policy{
		Read: []Share{{Source: "/a"}, {Source: "/b,c"}}, Write: []Share{{Source: "/d", Dest: "/e"}}, Hide: []string{"/f"},
		Rootfs: "/g", Workdir: "h", User: "1:2", Env: []string{"A", "B=c"},
		Memory: 1 << 20, Pids: 3, CPUs: 0.5, Disk: 2 << 30, Timeout: 4 * time.Second, CPUTime: time.Minute, MaxOutput: 1024,
		Net: NetHost, Seccomp: "/i", Isolation: IsolationLandlock, Strict: true, Result: "/j", Explain: true,
	}
	const rest = " --hide /f --rootfs /g --pids 3 --cpus .5 --disk 2G --cpu-time 1m --max-output 1k --net host --seccomp /i " +
		"--isolation landlock --strict --result /j --explain -- ls -m -- x"
	for _, flags := range []string{
		"-r /a -r/b,c -w /d:/e -C h -u 1:2 -e A -e B=c -m 9G -m1M -t 4",
		"--read /a --read=/b,c --write /d:/e --workdir h --user 1:2 --env A --env=B=c --memory 1M --timeout 4s",
	} {
		got, command, err := Parse(strings.Fields(flags + rest))
		if err != nil || !reflect.DeepEqual(got, want) || !slices.Equal(command, []string{"ls", "-m", "--", "x"}) {
			t.Errorf("%s:\ngot  %+v, %q, %v\nwant %+v", flags, got, command, err, want)
		}
	}
}

func TestParseErrorsKeepTheResultPath(t *testing.T) {
	for args, want := range map[string]string{
		"--result /r":                         "no command",
		"--result /r ls":                      `"ls"`,
		"--bogus --result /r -- ls":           "--bogus",
		"--bogus --result=/r -- ls":           "--bogus",
		"-m lots --result /r -- ls":           `--memory "lots"`,
		"--strict=maybe --result /r -- ls":    "true or false",
		"--policy /no/such --result /r -- ls": "/no/such",
		"--preset nosuch --result /r -- ls":   "nosuch",
	} {
		if p, _, err := Parse(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) || p.Result != "/r" {
			t.Errorf("%s: result %q and error %v; want /r and %q", args, p.Result, err, want)
		}
	}
}

func TestParseHelp(t *testing.T) {
	if _, _, err := Parse([]string{"-m", "1G", "--help"}); !errors.Is(err, cli.ErrHelp) {
		t.Errorf("got %v, want ErrHelp", err)
	}
}

func TestFlagsOverrideTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "policy.toml")
	text := "write = ['/a', '/b']\nread = ['/c:/x']\nenv = ['A=1']\nmemory = '1G'\npids = 5\nstrict = true\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	got, _, err := Parse(strings.Fields("-m 2G -r /a -w /d:/x -e A=2 --strict=false --policy " + path + " -- ls"))
	want := Default()
	want.Read, want.Write = []Share{{Source: "/a"}}, []Share{{Source: "/b"}, {Source: "/d", Dest: "/x"}}
	want.Env, want.Memory, want.Pids = []string{"A=1", "A=2"}, 2<<30, 5
	if want.Files = []string{path}; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v, %v\nwant %+v", got, err, want)
	}
}

func TestAnOptionalShareReplacesAnotherOnlyIfItExists(t *testing.T) {
	dir := t.TempDir()
	path, missing := dir+"/policy.toml", dir+"/missing"
	if err := os.WriteFile(path, []byte("read = ['/a:/data', '"+missing+"']\ncow = ['/b']\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, flag := range []string{"--read-try", "--write-try"} {
		for share, want := range map[string]string{
			missing + ":/data": "[/a:/data " + missing + "] [/b]",
			missing + ":/b":    "[/a:/data " + missing + "] [/b]",
			dir + ":/data":     "[" + missing + "] [/b]",
			missing:            "[/a:/data] [/b]",
		} {
			p, _, err := Parse([]string{"--policy", path, flag, share, "--", "ls"})
			if got := fmt.Sprint(p.Read, p.Cow); err != nil || got != want {
				t.Errorf("%s %s: got %s, %v; want %s", flag, share, got, err, want)
			}
		}
	}
}

func TestTheKeysAreTheFlagsOfTheTable(t *testing.T) {
	keys := []string{"policy", "preset"}
	for _, option := range options() {
		keys = append(keys, option.name)
	}
	var flags []string
	for _, flag := range cli.Run.AllOptions() {
		_, name, value := flag.Split()
		flags = append(flags, name)
		if option := find(options(), name); option != nil && (option.kind == switchKind) != (value == "") {
			t.Errorf("--%s is a switch on one side only", name)
		}
	}
	slices.Sort(keys)
	if slices.Sort(flags); !slices.Equal(keys, flags) {
		t.Errorf("keys  %q\nflags %q", keys, flags)
	}
}
