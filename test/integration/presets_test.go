package integration

import (
	"strings"
	"testing"
)

func (c *caller) writePreset(name, text string) {
	c.write(c.home+"/.config/lockrun/presets/"+name+".toml", text)
}

func TestPresetsAndPolicyFilesLayerInOrder(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.writePreset("base", "# The base.\nenv = ['A=base', 'B=base']\nmemory = '1G'\npids = 50\nwrite = ['.']\n")
	c.writePreset("mine", "\ufeffenv = ['B=mine']\r\npreset = 'base'\r\npids = 60\r\n")
	c.write("one.toml", "read = ['.']\npids = 70\nenv = ['C=one']\n")
	c.write("two.toml", "preset = ['base']\ntimeout = 9\n")
	c.inside("echo $A $B; touch made", "--preset", "mine").prints("base mine\n")
	c.inside("echo $A $B $C; touch other", "--preset", "mine", "--policy", "one.toml", "--policy", "two.toml", "-e", "A=flag").
		hasStdout("flag mine one\n").fails("Read-only")

	explained := c.run("--policy", "one.toml", "--preset", "mine", "-m", "2G", "--explain").exits(0)
	for _, line := range []string{`  "A=base", # preset base`, `  "B=mine", # preset mine`, `  "C=one",`, `pids = 60 # preset mine`, `memory = "2G"`} {
		explained.check(strings.Contains(explained.Stdout, line+"\n"), "the line %q", line)
	}
	c.inside("echo $A $B $C", "--policy", c.write(c.top+"/explained.toml", explained.Stdout)).prints("base mine one\n")

	listed := c.run("preset", "ls").exits(0)
	listed.check(strings.Contains(listed.Stdout, "The base.") && strings.Contains(listed.Stdout, "project "), "both kinds of preset")
	shown := c.run("preset", "show", "project").exits(0).Stdout
	asFile := c.run("--policy", c.write(c.top+"/project.toml", shown), "--explain").exits(0).Stdout
	explained = c.run("--preset", "project", "--explain")
	explained.check(strings.ReplaceAll(explained.Stdout, " # preset project", "") == asFile, "the same policy as its file gives")
	c.writePreset("project", "env = ['A=own']")
	c.inside("echo $A", "--preset", "project").prints("own\n")
}

func TestBadPresetsAndProjectOptionsAreRefusedByName(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	data := c.ownData()
	c.writePreset("a", "preset = ['b']")
	c.writePreset("b", "preset = ['a']")
	c.writePreset("typo", "\nwirte = ['.']")
	c.writePreset("pattern", "hide = ['**/[a']")
	c.write("file", "A B=1")
	for options, words := range map[string][]string{
		"--preset nosuch":                       {"nosuch", "project"},
		"--preset ../x":                         {"../x", "--policy"},
		"--preset a":                            {"cycle", "a -> b -> a"},
		"--preset typo":                         {"typo.toml", "line 2", "wirte"},
		"--preset pattern":                      {"**/[a", "bad pattern"},
		"--protect {a,b":                        {"--protect", "{a,b", "bad pattern"},
		"--hide missing":                        {"--hide", "missing", "no such file"},
		"--repo missing":                        {"--repo", "missing", "no such file"},
		"--preset project --repo /usr/share":    {"--repo /usr/share"},
		"--env-file missing":                    {"--env-file", "missing"},
		"--env-file file":                       {"--env-file", "line 1"},
		"--tmpfs missing":                       {"--tmpfs", "make the directory first"},
		"--tmpfs file":                          {"--tmpfs", "not a directory"},
		"--tmpfs /x:suid":                       {"--tmpfs", "suid"},
		"--tmpfs /proc/x":                       {"--tmpfs", "/proc/x"},
		"--home file":                           {"--home", "not a directory"},
		"--home ~":                              {"--home", "too much"},
		"--home " + data:                        {"--home", data},
		"--isolation landlock --preset project": {"--preset project", "namespaces"},
		"--isolation landlock --hide *.key":     {"--hide", "namespaces"},
		"--isolation landlock --protect x":      {"--protect", "namespaces"},
		"--isolation landlock --tmpfs /x":       {"--tmpfs", "namespaces"},
	} {
		c.inside("echo ran", strings.Fields(options)...).isRefused(words...)
	}
	c.run("preset", "show", "nosuch").isRefused("nosuch")
	c.host("ls -A").prints("file\n")
	c.wantNoFile(data)
}

func TestHidePatterns(t *testing.T) {
	c := newCaller(t)
	c.dir = c.mkdir("odd [dir] {a,b}")
	for _, name := range []string{"a.pem", "d/b.pem", "d/e/.env", ".env", "keys/k", "x[1]", "x1", "kept/.env", "target"} {
		c.write(name, name+" ")
	}
	c.host("ln -s target link.pem; ln -s nowhere dangling.pem")
	const readable = "cat a.pem d/b.pem d/e/.env .env keys/k 'x[1]' x1 kept/.env target 2>/dev/null; true"
	c.inside(readable, "--hide", "**/.env", "--hide", "*.pem", "--hide", "k*s", "--hide", "x[1]", "--hide", "**/none", "--expose", "kept").
		prints("d/b.pem x1 kept/.env ").saysNothing()
	skipInGuest(t)
	c.inside(readable, "-w", ".:/w", "--hide", "/w/**/*.pem", "--hide", "{.env,x?}", "--hide", "d/**").prints("keys/k x[1] kept/.env ")
	c.inside(readable, "--cow", ".", "--hide", c.home+"/**/.env").prints("a.pem d/b.pem keys/k x[1] x1 target ")

	// A box cannot turn a pattern into a path by making a file of that name.
	b := c.newBox("-w", ".", "-C", c.dir, "--hide", c.mkdir(c.top+"/plain")+"/*.key", "-w", c.top+"/plain")
	b.exec("touch '" + c.top + "/plain/*.key'").exits(0)
	b.do("stop").exits(0)
	c.write(c.top+"/plain/a.key", "secret")
	b.do("start").exits(0)
	b.exec("cat " + c.top + "/plain/a.key").fails("Permission denied")
}

func TestMissingPlainPathsInADirectoryWithAWildcardInItsName(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	c.dir = c.mkdir("odd [dir] {a,b}")
	c.inside("true", "--hide", "missing").isRefused("missing", "no such file")
	options := []string{"-w", ".", "--protect", "later", "--protect", "{project}/other", "--expose", "missing"}
	c.inside("touch other", options...).exits(0).says("match --protect", "other")
	b := c.newBox(append(options, "-C", c.dir)...)
	c.write("later", "")
	b.exec("touch unprotected && echo >later").fails("Read-only")
}

func TestFilesCanBeRenamedPastACover(t *testing.T) {
	c := newCaller(t)
	c.write("a/b/secret", "secret")
	c.write("file", "")
	s := c.startShell("-w", ".", "--hide", "a/b/secret")
	const link = "ln file a/b/new && rm a/b/new && ! mv a c 2>/dev/null && ! mv a/b c 2>/dev/null || echo failed"
	s.do(link)
	c.host("sed -i s/s/S/ a/b/secret")
	s.until("! cat a/b/secret")
	s.do(link)
	o, _ := s.end()
	o.check(!strings.Contains(o.Stdout, "failed"), "a link across the directories, which stay in place")
}

func TestOptionalShares(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	readable, writable, later := c.write(c.top+"/r", "r\n"), c.mkdir(c.top+"/w"), c.top+"/w/later"
	options := []string{"--read-try", readable, "--write-try", writable, "--read-try", c.top + "/no", "--write-try", readable + "/no", "--write-try", later}
	for _, mode := range []string{"namespaces", "landlock"} {
		c.inside("cat "+readable+"; touch "+writable+"/"+mode+"; ! touch "+readable, append(options, "--isolation", mode)...).prints("r\n")
		c.wantFile(writable+"/"+mode, "")
	}
	b := c.newBox(options...)
	b.exec("ln -s " + c.mkdir(c.top+"/unshared") + " " + later).exits(0)
	b.do("stop").exits(0)
	b.do("start").exits(0)
	b.exec("ls " + later + "/").fails("No such file")
}

func TestEnvFile(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.setenv("PASSED", "on")
	c.write("one", "\ufeff# comment\r\n\r\n  A=\"quoted\" # kept \r\nB=one\r\nPASSED\r\nUNSET\r\nC=file")
	c.write("two", "B=two=2\n")
	options := []string{"-e", "C=flag", "--env-file", "one", "--env-file", "two"}
	const script, want = `echo "$A|$B|$C|$PASSED|${UNSET-unset}"`, "\"quoted\" # kept |two=2|flag|on|unset\n"
	c.inside(script, options...).prints(want)
	c.inside(script, append(options, "--isolation", "landlock")...).prints(want)
	b := c.newBox(options...)
	c.host("rm one two")
	b.do("stop").exits(0)
	b.do("start").exits(0)
	b.exec(script).prints(want)
	shown := b.do("inspect")
	shown.check(!strings.Contains(shown.Stdout, "quoted"), "no value from the file")
}

func TestTmpfs(t *testing.T) {
	c := newCaller(t)
	c.write("cache/old", "")
	c.inside(`ls -A cache; touch cache/new /var/run/db/pid /tmp/x; stat -c %a /small; cp /bin/true /small; ! /small/true && ! head -c 2M /dev/zero >/small/big`,
		"--tmpfs", "cache", "--tmpfs", "/var/run/db", "--tmpfs", "/tmp", "--tmpfs", "/small:size=1m,mode=700,noexec").prints("700\n")
	skipInGuest(t)
	c.inside("head -c 2M /dev/zero >cache/big", "-w", ".", "--tmpfs", "cache", "--disk", "1M").fails("No space")
	c.host("ls cache").prints("old\n")
	b := c.newBox("--tmpfs", "/scratch")
	b.exec("touch /scratch/x").exits(0)
	b.exec("ls /scratch").prints("x\n")
}
