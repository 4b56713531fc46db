package integration

import (
	"slices"
	"strings"
	"testing"
)

func TestHelp(t *testing.T) {
	c := newCaller(t)
	help := c.run("--help").exits(0)
	lines := strings.Split(strings.TrimSuffix(help.Stdout, "\n"), "\n")
	help.check(len(lines) <= 24 && !slices.ContainsFunc(lines, func(line string) bool { return len(line) > 80 }), "at most 24 lines of 80 columns")
	help.check(len(lines) > 1 && strings.Contains(lines[1], "lockrun -- "), "an example on the second line")
	for option := range strings.FieldsSeq(`--read --write --hide --rootfs --workdir --user --env --memory --pids --cpus --disk
		--timeout --cpu-time --max-output --net --seccomp --policy --explain --result --strict`) {
		help.check(strings.Contains(help.Stdout, option+" "), "%s in the help", option)
	}
	c.run("-h").prints(help.Stdout)
	c.run().exits(125).hasStdout("").hasInStderr(help.Stdout)
}

func TestBadOptionsAreRefusedByName(t *testing.T) {
	c := newCaller(t)
	c.write("file", "")
	c.write("broken.json", "{\n\"defaultAction\": }")
	c.write("odd.json", `{"defaultAction": "SCMP_ACT_SHRUG"}`)
	c.mkdir(c.home + "/unshared")
	before := snapshot(t, c.top)
	for options, words := range map[string][]string{
		"--bogus":               {"--bogus"},
		"-Z":                    {"-Z"},
		"-m":                    {"-m", "argument"},
		"-m 12Q":                {"--memory", "12Q"},
		"-m 0":                  {"--memory"},
		"--disk -1":             {"--disk", "-1"},
		"--pids many":           {"--pids", "many"},
		"--cpus 0":              {"--cpus"},
		"-t soon":               {"--timeout", "soon"},
		"--cpu-time 0":          {"--cpu-time"},
		"--max-output x":        {"--max-output"},
		"--net bridge":          {"--net", "bridge"},
		"-e =x":                 {"--env"},
		"-u no-such-user":       {"no-such-user"},
		"-u 0:no-such-group":    {"no-such-group"},
		"-u 4294967296":         {"4294967296"},
		"-r missing":            {"missing", "no such file"},
		"-w missing/deep":       {"missing/deep", "no such file"},
		"--hide missing":        {"missing", "no such file"},
		"-r /":                  {"all of /"},
		"-w .:/":                {"--rootfs"},
		"-w .:/proc/x":          {"/proc"},
		"-w .:/x:ro":            {":ro"},
		"-r .:/x -r file:/x":    {"/x", "already"},
		"-w .:/usr/no/place":    {"/usr/no/place", "must exist"},
		"-C missing":            {"missing"},
		"-C file":               {"file", "not a directory"},
		"-C ../unshared":        {"unshared", "-r"},
		"--rootfs missing":      {"--rootfs", "missing"},
		"--rootfs file":         {"--rootfs", "not a directory"},
		"--rootfs /":            {"--rootfs"},
		"--policy missing":      {"--policy", "missing"},
		"--policy .":            {"--policy", "directory"},
		"--seccomp broken.json": {"broken.json", "line 2"},
		"--seccomp odd.json":    {"odd.json", "SCMP_ACT_SHRUG"},
	} {
		c.inside("echo ran", strings.Fields(options)...).isRefused(words...)
	}
	c.run("--").isRefused("no command")
	c.run("-w", ".", "python3", "script.py").isRefused("python3", "--")
	c.inside("true", "-r", "two\nlines\x1b[2J").isRefused(`two\nlines\x1b`)
	wantUnchanged(t, c.top, before)
}

func TestArgumentsReachTheCommandUnchanged(t *testing.T) {
	newCaller(t).run("--", "printf", "[%s]", "", "a b", "--", "--help", "-m", "\xff*\n").prints("[][a b][--][--help][-m][\xff*\n]")
}

func TestEnvironment(t *testing.T) {
	c := newCaller(t)
	c.setenv("TOKEN", "secret")
	c.setenv("LC_TIME", "C")
	c.setenv("PYENV_VERSION", "3.12")
	name := strings.TrimSpace(c.outside("id -un").Stdout)
	for _, test := range []struct{ options, want []string }{
		{nil, []string{"HOME=" + c.home, "LANG=C.UTF-8", "LC_TIME=C", "LOGNAME=" + name, "PATH=" + systemPath, "PYENV_VERSION=3.12", "TERM=dumb", "USER=" + name}},
		{
			[]string{"-e", "TOKEN", "-e", "UNSET", "-e", "A=1", "--env", "A=b=c, d", "-e", "LANG=", "-e", "PATH=/bin", "-e", "HOME=/tmp"},
			[]string{"A=b=c, d", "HOME=/tmp", "LANG=", "LC_TIME=C", "LOGNAME=" + name, "PATH=/bin", "PYENV_VERSION=3.12", "TERM=dumb", "TOKEN=secret", "USER=" + name},
		},
	} {
		o := c.run(append(test.options, "--", "env")...)
		o.check(slices.Equal(slices.Sorted(strings.SplitSeq(strings.TrimSpace(o.Stdout), "\n")), test.want), "exactly %q", test.want)
	}
	o := c.inside("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline")
	o.check(strings.Contains(o.Stdout, "TERM=dumb") && !strings.Contains(o.Stdout, "secret"), "no process to show the caller's variables")
}

func TestWorkdir(t *testing.T) {
	c := newCaller(t)
	c.mkdir("sub")
	c.inside("pwd").prints(c.dir + "\n")
	c.inside("pwd", "-C", "sub").prints(c.dir + "/sub\n")
	c.inside("pwd", "--workdir", "/usr/lib").prints("/usr/lib\n")
	c.inside("pwd", "-w", ".:/work").prints("/work\n")
	c.inside("pwd", "-w", ".:/work", "-C", "sub").prints("/work/sub\n")
	c.inside("touch file && pwd", "-C", c.top+"/new/dir").prints(c.top + "/new/dir\n")
	c.wantNoFile(c.top + "/new")
}

func TestUser(t *testing.T) {
	c := newCaller(t)
	c.inside("id -u; id -g; id -un").prints(c.outside("id -u; id -g; id -un").Stdout)
	for user, want := range map[string]string{"0": "0:0", "root": "0:0", "nobody": "65534:65534", "4321": "4321:4321", "4321:99": "4321:99", "4321:root": "4321:0"} {
		c.inside(`touch "$HOME/file" /tmp/file && whoami >/dev/null && echo $(id -u):$(id -g)`, "-u", user).prints(want + "\n")
	}
}

func TestUmaskIsTheCallers(t *testing.T) {
	newCaller(t).outside(`umask 077; $LOCKRUN -u 4321 -- sh -c 'umask; touch /tmp/a; stat -c %a /tmp /etc/passwd'`).prints("0077\n1777\n644\n")
}
