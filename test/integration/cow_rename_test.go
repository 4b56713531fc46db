package integration

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// renameFunction is rename(2) for a script: mv would hide EXDEV by copying.
const renameFunction = `rename() { perl -e 'rename $ARGV[0], $ARGV[1] or die "$!\n"' "$@"; }` + "\n"

const crossDevice = "Invalid cross-device link"

func newOverlayCaller(t *testing.T, setup string) cowCaller {
	if lacksNamespaces() {
		t.Skip("needs an overlay")
	}
	return newCowCaller(t, "--isolation=namespaces", setup)
}

func TestCowRenamesDirectories(t *testing.T) {
	const setup = cowProject + `; mkdir -p d/ro/inner d/void p/q/r one two; echo f > d/ro/inner/f; ln -s ../a d/up; mkfifo d/pipe
		echo r > p/q/r/f; echo 1 > one/f; echo 2 > two/g; ln -s p/q via; chmod 555 d/ro/inner d/ro`
	onOverlayAndCopy(t, setup, func(c cowCaller) {
		for _, script := range []string{
			`echo n > d/sub/new; rm d/sub/y; mkdir -m 500 d/made; python3 -c 'import os; os.rename("d", "e")'; rename e/ro e/still-ro`,
			`rename "$PWD/via/r/" empty; (cd p; rename ../e/sub q/sub)`,
			`python3 -c 'import ctypes, os; top = os.open(".", 0); os.chdir("/"); exit(ctypes.CDLL(None).renameat2(top, b"one", top, b"two", 2))'`,
			`rename p elsewhere; rename elsewhere p; mkdir fresh; rename fresh p/fresh`,
		} {
			want := c.directly(renameFunction + script)
			c.run(c.command(renameFunction+script, "--apply=success")...).exits(0)
			c.wantTree(want)
		}
	})
}

func TestCowGitMovesADirectory(t *testing.T) {
	const commit = `git -c user.name=t -c user.email=t@example.com commit -qm message`
	onOverlayAndCopy(t, cowProject+"; git init -q; git add .; "+commit, func(c cowCaller) {
		c.run(c.command(`git mv d lib; `+commit, "--apply=success")...).exits(0)
		c.outside(`git status --short; git ls-files lib; cat lib/sub/y; test ! -e d`).prints("lib/sub/y\nlib/x\ny\n")
	})
}

func TestCowRenameKeepsAttributes(t *testing.T) {
	c := newOverlayCaller(t, cowProject)
	_ = unix.Setxattr(c.path("d/sub"), "user.note", []byte("kept"), 0) // a tmpfs before Linux 6.6 has none
	c.outside(`chmod 2750 d; chmod 1577 d/sub; touch -d 2001-02-03 d/x d/sub d`).exits(0)
	const describe = `describe() { (cd $1; find . -printf '%p %m %U %G %T@\n' | sort
		python3 -c 'import os; print([(n, os.getxattr("sub", n)) for n in os.listxattr("sub")])'); }; `
	c.run(c.command(renameFunction + describe + `describe d > /tmp/before; rename d e; describe e | diff /tmp/before -; ls -A`)...).
		prints("a\nb\ne\nempty\nlink\n")
}

func TestCowRenameKeepsHardLinks(t *testing.T) {
	c := newOverlayCaller(t, cowProject+`; ln d/x d/sub/twin; ln d/x d/third; chmod 555 d/sub`)
	const script = renameFunction + `rename d e; echo more >> e/x`
	want := c.directly(script)
	c.run(c.command(script, "--apply=success")...).exits(0)
	c.wantTree(want)
}

func TestCowRenameThatFailsCopiesNothing(t *testing.T) {
	c := newOverlayCaller(t, cowProject+`; mkdir full shut; touch full/f; chmod 555 shut`)
	// A rebuilt directory would no longer be the working directory.
	c.change(renameFunction+`cd d; for to in ../full ../a sub/in /tmp/d ../shut/d ../no/d; do rename ../d $to 2> /dev/null && exit 1; done; rename ../d ../d; ls`, "").
		prints("sub\nx\n")
}

func TestCowRenameLeavesMountsAlone(t *testing.T) {
	c := newOverlayCaller(t, cowProject+`; mkdir -p p/shared; echo s > p/shared/f`)
	c.change(renameFunction+`rename d e || rename p q || { cat d/x p/shared/f; ls -A; ! cat d/sub/y; }`, "", "--hide", "d/sub/y", "--write", "p/shared").
		prints("x\ns\na\nb\nd\nempty\nlink\np\n").hasInStderr(crossDevice)
	c.change(renameFunction+`rename d e; rename p q`, "deleted d/sub/y, deleted d/x, added e/sub/y, added e/x, deleted p/shared/f, added q/shared/f").exits(0)
}

func TestCowRenameHasADepthLimit(t *testing.T) {
	if testing.Short() {
		t.Skip("makes many directories")
	}
	c := newOverlayCaller(t, `mkdir -p `+strings.Repeat("d/", 257))
	c.run(c.command(renameFunction + `rename d e || rename d/d e; find e | wc -l`)...).prints("256\n").hasInStderr(crossDevice)
}

func TestCowRenameOnAFullDiskLosesNothing(t *testing.T) {
	c := newOverlayCaller(t, cowProject+`; for i in 1 2 3 4; do seq 200000 > d/sub/$i; done; chmod 555 d/sub`)
	before := c.survey()
	o := c.run(c.command(renameFunction+`rename d e || `+surveyTree, "--disk=2M")...)
	if !strings.Contains(o.Stderr, crossDevice) {
		t.Skip("here the layer is on a disk, which is measured only now and then")
	}
	o.prints(before).saysNothing()
}

func TestCowRenameWithoutInodesLosesNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("makes many files")
	}
	c := newOverlayCaller(t, cowProject+`; (cd d/sub; touch $(seq 20)); chmod 555 d/sub`)
	// Each try has one more inode, so the rename is cut short at every step that needs one.
	const program = `
import errno, os, subprocess
def survey(top): return sorted(subprocess.check_output(["find", top, "-printf", "%P %y %m\n"]).splitlines())
before, made, failures = survey("d"), 0, 0
try:
    for made in range(20000): os.mkdir(f"/tmp/{made}")
    exit(77)
except OSError: pass
while not os.path.exists("e"):
    try: os.rename("d", "e")
    except OSError:
        assert survey("d") == before and len(os.listdir(".")) == 5
        made, failures = made - 1, failures + 1
        os.rmdir(f"/tmp/{made}")
assert survey("e") == before and failures > 20, failures`
	if o := c.run(python(program, append(c.options, "--disk=1M")...)...); o.Code == 77 {
		t.Skip("here inodes have no cap")
	} else {
		o.exits(0)
	}
}

func TestCowRenameCutShortLosesNothing(t *testing.T) {
	skipIfShort(t)
	c := newOverlayCaller(t, `for i in $(seq 10); do mkdir -p d/$i; (cd d/$i; touch $(seq 30)); done`)
	// The run ends as soon as a directory's twin is seen.
	const program = `
import os, threading
threading.Thread(target=os.rename, args=("d", "e")).start()
try:
    while not any(name.startswith(".") for name in os.listdir("d")): pass
finally: os._exit(0)`
	before := c.survey()
	c.run(python(program, append(c.options, "--apply=always")...)...).exits(0)
	c.outside(`test ! -e e || mv e d`).exits(0)
	c.wantTree(before)
}

func TestCowRenameInABox(t *testing.T) {
	c := newOverlayCaller(t, cowProject)
	want := c.directly(`mv d e; mv empty e/sub/void`)
	b := c.newBox(slices.Concat(c.options, []string{"-C", c.dir})...)
	if isRoot() {
		b.exec(renameFunction+`rename d e`, "-u", "1234").fails("Permission denied")
	}
	b.exec(renameFunction + `rename d e`).exits(0)
	b.do("stop").exits(0)
	b.do("start").exits(0)
	b.exec(renameFunction + `rename empty e/sub/void`).exits(0)
	b.do("apply").exits(0)
	c.wantTree(want)
}

func TestCowRenameAsAnotherUserInside(t *testing.T) {
	c := newOverlayCaller(t, cowProject)
	c.change(renameFunction+`rename d e; stat -c %u e e/sub`, "deleted d/sub/y, deleted d/x, added e/sub/y, added e/x", "-u", "1234").prints("1234\n1234\n")
}

func TestCowRunsWhereRenamesCannotBeHeld(t *testing.T) {
	c := newOverlayCaller(t, cowProject)
	// A process can have one listener. This one's filter allows every call.
	wrapper := testbed.WriteFile(t, c.top+"/listening.py", `
import ctypes, os, platform, struct, sys
libc, allow = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
libc.prctl(38, 1, 0, 0, 0)
listener = libc.syscall({"x86_64": 317, "aarch64": 277}[platform.machine()], 1, 8, struct.pack("HP", 1, ctypes.addressof(allow)))
os.set_inheritable(listener, True)
os.execv(sys.argv[1], sys.argv[1:])
`, 0o644)
	c.wrapper = []string{"python3", wrapper}
	c.change(renameFunction+`rename a c; rename d e`, "deleted a, added c").fails(crossDevice)
}
