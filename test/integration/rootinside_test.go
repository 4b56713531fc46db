package integration

import (
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestRootUnpacksFilesOfOtherOwners(t *testing.T) {
	c := newCaller(t)
	c.write("a.tar", string(testbed.Layer(t, "d/ owner=1234:50", "d/f text=x owner=1234:50", "d/l symlink=f owner=1234:50")))
	const unpack = `cd ${TMPDIR:-/tmp} && tar -xf $OLDPWD/a.tar && cp -a /etc/os-release d e 2>/dev/null; chown 7:8 d/f && cat d/l && test -O d/f`
	modes := [][]string{append(asRootInside(), isolation())}
	if isRoot() {
		modes = append(modes, []string{"--isolation=landlock"})
	} else if lacksNamespaces() {
		t.Skip("the command cannot be root here")
	}
	for _, mode := range modes {
		c.inside(unpack, mode...).prints("x")
		c.newBox(append(mode, "-r", ".", "-C", c.dir)...).exec(unpack).prints("x")
		c.inside("tar -xf a.tar && chown -R 4321 .", append(mode, "-w", ".")...).exits(0)
		if owner := c.stat("d/f").Uid; owner != c.stat("a.tar").Uid || owner == 4321 {
			t.Errorf("the unpacked file belongs to %d, want the caller", owner)
		}
	}
	if !lacksNamespaces() {
		c.inside("touch /tmp/f; chown 7 /tmp/f", "-u", "1000").fails("chown")
	}
	profile := c.write("profile.json", `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["fchownat"], "action": "SCMP_ACT_ERRNO"}]}`)
	c.inside("touch ${TMPDIR:-/tmp}/f; chown 7 ${TMPDIR:-/tmp}/f", append(modes[0], "--seccomp", profile)...).fails("not permitted")
}

func TestImageHomeIsWritable(t *testing.T) {
	c := newCaller(t)
	c.importImage("{}", testbed.Layer(t, "root/ mode=550", "root/.profile text=kept"))
	const script = "echo new > $HOME/file && cat $HOME/.profile $HOME/file"
	c.inside(script, "--image", "app").prints("keptnew\n")
	c.newBox("--image", "app").exec(script + "; stat -c %a $HOME").prints("keptnew\n550\n")
}

func TestNestedLockrunSaysSo(t *testing.T) {
	c := newCaller(t)
	lockrun := testbed.Binary(t)
	for _, mode := range []string{isolation(), "--isolation=landlock"} {
		nested := func(args ...string) outcome {
			return c.run(append([]string{mode, "-r", lockrun, "--", lockrun}, args...)...)
		}
		nested("--", "true").exits(125).says("nested")
		nested("--isolation=landlock", "--", "true").exits(125).says("nested")
		nested("box", "create", "inner").exits(125).says("nested")
		o := nested("check").exits(1)
		o.check(strings.Contains(o.Stdout, "nested"), "the cause on stdout")
	}
}
