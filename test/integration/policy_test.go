package integration

import (
	"strings"
	"testing"
)

func TestPolicyFile(t *testing.T) {
	c := newCaller(t)
	c.write("secret", "text")
	policy := c.write(c.top+"/policy.toml", `# Relative paths start at the working directory.
write = ["."]
hide = "secret"
env = ["A=file", "B=file"]
user = 4321
timeout = 600
`)
	c.inside(`touch made; echo $A $B $(id -u); cat secret`, "--policy", policy).hasStdout("file file 4321\n").fails("Permission denied")
	c.wantFile("made", "")
	c.inside(`echo $A $B $(id -u); touch refused`, "-e", "B=flag", "-u", "7", "-r", ".", "--policy", policy).
		hasStdout("file flag 7\n").fails("Read-only")
}

func TestPolicyErrorsNameTheLine(t *testing.T) {
	c := newCaller(t)
	for line, word := range map[string]string{
		`memroy = "1G"`:    "memroy",
		`cpu_time = 5`:     "cpu-time",
		`memory = "lots"`:  "lots",
		`memory = 512M`:    "512M",
		`pids = [1, 2]`:    "pids",
		`net = "none"`:     "net",
		`[limits]`:         "limits",
		`version = 2`:      "version",
		`read = ["a", ""]`: "read",
	} {
		c.write("policy.toml", "# A comment\nnet = \"none\"\n"+line+"\n")
		c.inside("echo ran", "--policy", "policy.toml").isRefused("policy.toml", "line 3", word)
	}
}

func TestExplainRoundTrip(t *testing.T) {
	c := newCaller(t)
	c.write("out/secret", "")
	c.mkdir("out/it's \"é\"")
	profile := c.allowAll()[1]
	for _, options := range [][]string{
		nil,
		{"-w", "."},
		{"-w", ".:/work", "-C", "out"},
		{
			"-w", "out", "-r", "out/it's \"é\"", "--hide", "out/secret", "-u", "12:34", "-e", "A=b\n\\c", "-e", "LANG", "-m", "512Mi",
			"--pids", "64", "--disk", "1.5G", "-t", "600", "--cpu-time", "10m", "--max-output", "1M", "--net", "host", "--seccomp", profile,
		},
	} {
		explained := c.inside("touch ran", append(options, "--explain")...).exits(0)
		c.wantNoFile("ran")
		policy := c.write(c.top+"/policy.toml", explained.Stdout)
		c.inside("touch ran", "--policy", policy, "--explain").prints(explained.Stdout)

		const survey = `pwd; id; env | sort; cut -d' ' -f5,6 /proc/self/mountinfo | sort`
		c.inside(survey, "--policy", policy).prints(c.inside(survey, options...).exits(0).Stdout)
	}
}

func TestExplainShowsTheDefaults(t *testing.T) {
	c := newCaller(t)
	c.setenv("TOKEN", "secret")
	o := c.run("--explain", "-e", "TOKEN").exits(0)
	for _, want := range []string{`net = "none"`, "pids = ", `disk = "1G"`, `"/usr"`, `"` + c.dir + `"`, `"TOKEN"`} {
		o.check(strings.Contains(o.Stdout, want), "%s in the policy", want)
	}
	o.check(!strings.Contains(o.Stdout, "secret"), "no value of a variable that is passed through")
	c.run("--explain", "-r", "missing").isRefused("missing")
}

func TestExplainRefusesWhatAFileCannotSay(t *testing.T) {
	c := newCaller(t)
	c.run("--explain", "-e", "A=\xff").isRefused("env")
	c.dir = c.mkdir("odd:/name")
	c.inside("pwd").prints(c.dir + "\n")
	c.run("--explain").isRefused("odd:/name")
}
