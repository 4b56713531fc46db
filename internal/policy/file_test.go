package policy

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestSpellingsOfOnePolicy(t *testing.T) {
	want := Policy{Read: []Share{{Source: "/a"}}, Memory: 1 << 20, Timeout: 1500 * time.Millisecond, Pids: 1000}
	for _, text := range []string{
		"read = ['/a']\nmemory = '1M'\ntimeout = '1.5s'\npids = 1000",
		"version = 1\r\nread = \"/a\"\r\nmemory = 1048576\r\ntimeout = 1.5\r\npids = '1000'\r\n",
		"\ufeffread = '/a'\nmemory = '1mb'\ntimeout = '1.5S'\npids = 1000",
		"# Title\n\n\t\"read\"=[\n '/a', # why\n]\n  memory = ' 1 MiB '\ntimeout = '1500ms'\npids = 1_000\nhide = []\n\n",
	} {
		var got Policy
		if err := got.readText([]byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q:\ngot  %+v, %v\nwant %+v", text, got, err, want)
		}
	}
}

func TestFileErrorsNameTheLine(t *testing.T) {
	for line, want := range map[string]string{
		`memroy = 1`:           `unknown key "memroy"`,
		`Max_Output = 1`:       `did you mean "max-output"`,
		`m = 1`:                `did you mean "memory"`,
		`policy = "other"`:     `unknown key "policy"`,
		`memory = "lots"`:      `memory "lots"`,
		`memory = 512M`:        "memory = 512M",
		`memory = []`:          "not a list",
		`pids = 1.5`:           "whole number",
		`timeout = 00:01:30`:   "timeout",
		`write = [["/a"]]`:     "write",
		`write = ["/a"`:        "write",
		`env = { A = "b" }`:    "no tables",
		`env.A = "b"`:          "no tables",
		`[limits]`:             "no tables",
		`[[write]]`:            "no tables",
		`read = "/again"`:      "read",
		`version = 2`:          "reads version 1",
		`user = "a\u0000b"`:    "null byte",
		`net = “none”`:         "U+201C",
		"net =\u00a0'none'":    "U+00A0",
		`net: host`:            "net: host",
		`workdir = "C:\Users"`: "workdir",
	} {
		err := new(Policy).readText([]byte("read = [\n  '/a',\n]\n# note\n" + line))
		if err == nil || !strings.HasPrefix(err.Error(), "line 5: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want line 5 and %q", line, err, want)
		}
	}
}

func randomPolicy(random *rand.Rand) Policy {
	alphabet := []rune("ab \"'\\#=,[]~\t\n\r\x01\x7fé\u2028\ufeff😀")
	word := func() string {
		runes := []rune{'x'}
		for range random.IntN(8) {
			runes = append(runes, alphabet[random.IntN(len(alphabet))])
		}
		return string(runes)
	}
	number := func(most int64) int64 { return random.Int64N(most) >> random.IntN(64) }
	p := Policy{
		Memory: number(1 << 50), Disk: number(1<<20) << 20, MaxOutput: number(1 << 30), Pids: number(maxPids), CPUs: float64(number(6400)) / 100,
		Timeout: time.Duration(number(int64(maxDuration))), CPUTime: time.Duration(number(int64(time.Hour))),
		Net: []string{NetNone, NetHost}[random.IntN(2)], Strict: random.IntN(2) == 0,
	}
	for range random.IntN(3) {
		p.Read = append(p.Read, Share{Source: "/" + word()})
		p.Write = append(p.Write, Share{Source: "/" + word() + ":" + word(), Dest: "/" + word()})
		p.Hide, p.Env = append(p.Hide, "/"+word()), append(p.Env, word())
		p.Rootfs, p.Seccomp, p.Workdir, p.User = "/"+word(), "/"+word(), word(), word()
	}
	return p
}

func TestTOMLRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var got Policy
		want := randomPolicy(random)
		text, err := want.TOML()
		if err == nil {
			err = got.readText([]byte(text))
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s\ngot  %#v, %v\nwant %#v", text, got, err, want)
		}
	}
}

func TestTOMLRefusesWhatWouldBeMisread(t *testing.T) {
	for _, p := range []Policy{{Read: []Share{{Source: "/a:/b"}}}, {Hide: []string{"/\xff"}}} {
		if text, err := p.TOML(); err == nil {
			t.Errorf("got %q, want an error", text)
		}
	}
}

func (p *Policy) readText(text []byte) error { return (&loader{policy: p}).loadText(text, "") }
