package integration

import (
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/kernel"
	"github.com/lockrun/lockrun/test/testbed"
)

// The kinds of box.
const (
	onSystem = "system"
	onImage  = "image"
	// withoutMounts is --isolation landlock.
	withoutMounts = "landlock"
)

// forKindsOfBox runs a subtest for each of these kinds of box, or for all if none is given.
// It skips the kinds that the host cannot provide.
func forKindsOfBox(t *testing.T, test func(c *caller, kind string, options []string), kinds ...string) {
	t.Parallel()
	if len(kinds) == 0 {
		kinds = []string{onSystem, onImage, withoutMounts}
	}
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			if kind != withoutMounts {
				needMounts(t)
			}
			c, options := newCaller(t), []string{"--isolation=namespaces"}
			switch kind {
			case onImage:
				c.importImage("{}")
				options = []string{"--image=app"}
			case withoutMounts:
				options = []string{"--isolation=landlock"}
			}
			test(c, kind, options)
		})
	}
}

// feed runs a box subcommand with this input on stdin.
func (b testBox) feed(input, verb string, args ...string) outcome {
	b.t.Helper()
	cmd := b.lockrun(slices.Concat([]string{"box", verb, b.name}, args)...)
	cmd.Stdin = strings.NewReader(input)
	return b.finish(cmd)
}

// beginWrite starts a `box write`, and returns while it is waiting for more input.
func (b testBox) beginWrite(path string) (*testbed.Process, io.Closer) {
	b.t.Helper()
	cmd := b.lockrun("box", "write", b.name, path)
	input, err := cmd.StdinPipe()
	testbed.Must(b.t, err)
	writer := testbed.Start(b.t, cmd)
	_, err = input.Write(make([]byte, 4<<20))
	testbed.Must(b.t, err)
	return writer, input
}

// at returns NAME:PATH, which is how `box cp` names a path in the box.
func (b testBox) at(path string) string { return b.name + ":" + path }

// hasOtherUsers reports whether the box has more than one user id.
func (b testBox) hasOtherUsers() bool { return b.exec("true", "-u", "1234:50").Code == 0 }

const variedTree = `mkdir -p tree/empty tree/bin; cd tree; printf '\377\0' > 'a b'; echo 'echo ran' > bin/tool; chmod 750 bin/tool
	ln bin/tool hard; ln -s /etc/passwd absolute; ln -s .. up; mkfifo fifo; touch -d '2001-02-03 04:05:06' bin hard`

func TestBoxFilesGoInAndOut(t *testing.T) {
	forKindsOfBox(t, func(c *caller, _ string, options []string) {
		b, large := c.newBox(options...), strings.Repeat("\xff\x00 bytes", 300_000)
		b.feed("old", "write", "new/dir/file").prints("")
		b.exec("chmod 750 new/dir/file").prints("")
		b.feed(large, "write", "/workspace/new/dir/file").prints("")
		b.do("read", "new/dir/file").prints(large)
		b.feed("a", "write", "/tmp/file").prints("")
		b.exec(`ls -A new/dir; stat -c '%a %s' new/dir/file; echo b >> "${TMPDIR:-/tmp}/file"`).prints("file\n750 2400000\n")

		c.outside(variedTree).prints("")
		want := testbed.ReadTree(c.t, c.path("tree"), false)
		c.box("cp", "tree", b.at("")).prints("")
		b.exec("sh tree/hard; rm -r new").prints("ran\n")
		b.feed(b.do("export").exits(0).Stdout, "import", "/tmp/unpacked").prints("")

		b.do("stop").exits(0)
		b.do("read", "/tmp/file").prints("ab\n")
		c.box("cp", b.at("/tmp/unpacked/tree/."), "back").prints("")
		testbed.ReadTree(c.t, c.path("back"), false).MustEqual(c.t, "in, through a tar and out", want)
		if state := b.inspect().State; state != "stopped" {
			c.t.Errorf("the box is left %s", state)
		}
	})
}

func TestBoxFilesAsTarsAndErrors(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	b := c.newBox(isolation())
	c.setenv("BOX", b.name)
	c.outside(`mkdir -p a/b; echo x > a/b/c; tar -cz a | $LOCKRUN box cp - $BOX:. && $LOCKRUN box cp $BOX:a/b - | tar -t; $LOCKRUN box export $BOX a | tar -t`).
		prints("b/\nb/c\nb/\nb/c\n")
	b.do("read", "missing\x1b").isRefused(`read missing\x1b: no such file`)
	b.do("read", "--json", "missing").exits(125).hasInStderr(`"code":"no-such-file"`)
	b.exec("mkfifo fifo").prints("")
	b.do("read", "fifo").isRefused("not a regular file")
	b.feed("x", "write", "fifo").isRefused("not a regular file")
	b.feed("x", "write", "a").isRefused("is a directory")
	c.box("cp", "a", "b").isRefused("NAME:PATH")
	b.feed(string(testbed.Layer(t, "first", "../outside")), "import").isRefused("../outside", "points outside")
	b.feed(string(testbed.Layer(t, "first", "out symlink="+c.dir, "out/outside")), "import").isRefused("out/outside", "outside the directory")
	b.exec("ls -A").prints("a\nfifo\n")
	c.wantNoFile("outside")
	b.do("pause").exits(0)
	b.do("read", "a/b/c").isRefused("paused")
}

func TestBoxFilesAreUnderThePolicy(t *testing.T) {
	skipInGuest(t)
	forKindsOfBox(t, func(c *caller, _ string, options []string) {
		private, readable, writable := c.mkdir(c.top+"/private"), c.mkdir(c.top+"/readable"), c.mkdir(c.top+"/writable")
		b := c.newBox(append(options, "-r", readable, "-w", writable)...)
		b.exec("ln -s " + private + " private; ln -s " + readable + " readable; ln -s " + writable + " writable").prints("")
		c.write("mine", "mine")
		for name, may := range map[string]struct{ read, write bool }{"private": {}, "readable": {read: true}, "writable": {true, true}} {
			dir := c.top + "/" + name
			c.write(dir+"/file", "the host's text")
			for _, o := range []outcome{b.do("read", name+"/file"), b.do("export", name), c.box("cp", b.at(name+"/file"), "-")} {
				o.check(strings.Contains(o.Stdout, "the host's text") == may.read && (o.Code == 0) == may.read, "reading to succeed: %t", may.read)
			}
			before := testbed.ReadTree(c.t, dir, true)
			writes := []outcome{b.feed("new", "write", name+"/file"), c.box("cp", "mine", b.at(name+"/")), b.feed(string(testbed.Layer(c.t, "d/e")), "import", name)}
			if !may.write {
				testbed.ReadTree(c.t, dir, true).MustEqual(c.t, "the host's "+name, before)
				continue
			}
			for _, o := range writes {
				o.prints("")
			}
			c.wantFile(dir+"/file", "new")
			b.feed(string(testbed.Layer(c.t, "setuid mode=6755")), "import", name).prints("")
			if stat := c.stat(dir + "/setuid"); stat.Mode != unix.S_IFREG|0o755 || int(stat.Uid) != os.Geteuid() {
				c.t.Errorf("on the host it has mode %o and owner %d", stat.Mode, stat.Uid)
			}
		}
		for _, path := range []string{"/proc/self/exe", "/proc/self/fd/3", "/proc/1/root" + private + "/file"} {
			b.do("read", path).isRefused()
		}
	})
}

func TestBoxFilesBelongToTheirUser(t *testing.T) {
	skipInGuest(t)
	forKindsOfBox(t, func(c *caller, kind string, options []string) {
		b := c.newBox(options...)
		if !b.hasOtherUsers() {
			b.feed("x", "write", "-u", "1234:50", "/tmp/file").isRefused("--user")
			return
		}
		b.feed("secret", "write", "-u", "1234:50", "/tmp/made/file").prints("")
		b.feed(string(testbed.Layer(c.t, "imported owner=7:7")), "import", "-u", "1234:50", "/tmp/made").prints("")
		b.exec("cd /tmp/made; chmod 600 file; stat -c %u:%g . file imported", "-u", "1234:50").prints("1234:50\n1234:50\n1234:50\n")
		b.do("read", "-u", "1234:50", "/tmp/made/file").prints("secret")
		b.do("read", "-u", "4321:50", "/tmp/made/file").isRefused("permission denied")
		b.feed("x", "write", "-u", "4321:50", "/tmp/made/other").isRefused("permission denied")
		if kind == onImage {
			b.feed("by name", "write", "-u", "guest", "/tmp/named").prints("")
			b.feed("by root", "write", "/tmp/made/file").prints("")
			b.exec("stat -c '%U %a' /tmp/named /tmp/made/file").prints("guest 644\nguest 600\n")
			b.feed("x", "write", "-u", "guest", "/etc/passwd").isRefused("permission denied")
		}
	})
}

func TestBoxFilesStayWithinTheDisk(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	b, large := c.newBox(isolation(), "--disk", "2M", "-w", "."), strings.Repeat("x", 3<<20)
	b.feed("old", "write", "file").prints("")
	b.feed(large, "write", "file").isRefused("no space", "--disk")
	c.box("cp", c.write("large", large), b.at("file")).isRefused("no space", "--disk")
	b.exec("ls -A; cat file").prints("file\nold")
	b.feed(large, "write", c.path("shared")).prints("")
}

func TestBoxFilesSurviveAKilledWrite(t *testing.T) {
	skipInGuest(t)
	forKindsOfBox(t, func(c *caller, kind string, options []string) {
		b := c.newBox(options...)
		b.feed("old", "write", "/tmp/dir/file").prints("")
		writer, _ := b.beginWrite("/tmp/dir/file")
		// The process that writes has no seccomp filter, so the box must not get hold of it.
		b.exec(`for p in $(grep -l lockrun /proc/[0-9]*/comm); do p=${p%/comm}; true < $p/mem && echo $p; readlink $p/fd/*; done 2>/dev/null; true`).prints("")
		b.do("read", "/tmp/dir/file").prints("old")
		writer.Signal(unix.SIGKILL)
		writer.Wait()
		b.do("read", "/tmp/dir/file").prints("old")
		if kernel.IsAtLeast(6, 10) || kind != onImage { // overlayfs needs that for O_TMPFILE
			b.exec(`ls -A "${TMPDIR:-/tmp}/dir"`).prints("file\n")
		}
	})
}

func TestBoxFilesLetAStoppedBoxBeStarted(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	b := c.newBox(isolation())
	b.do("stop").exits(0)
	writer, input := b.beginWrite("file")
	b.do("start").exits(0)
	testbed.Must(t, input.Close())
	c.wait(writer).prints("")
	b.exec("ls").prints("file\n")
}

func TestBoxFilesCannotBeHeldUp(t *testing.T) {
	skipInGuest(t)
	needMounts(t)
	c := newCaller(t)
	b := c.newBox()
	writer, input := b.beginWrite("file")
	b.exec(`for p in $(grep -l lockrun /proc/[0-9]*/comm | cut -d/ -f3); do test $p = $PPID -o $p = 1 || { kill -STOP $p && echo stopped; }; done | uniq`).prints("stopped\n")
	testbed.Must(t, input.Close())
	c.wait(writer).prints("")
}

func TestBoxFilesLeaveOutWhatIsHidden(t *testing.T) {
	skipInGuest(t)
	needMounts(t)
	c := newCaller(t)
	c.outside("mkdir secrets; touch secrets/key .env shown").prints("")
	b := c.newBox("--cow", ".", "-C", c.dir, "--hide", "secrets", "--hide", ".env")
	c.box("cp", b.at("."), c.top+"/copy").prints("")
	c.outside("ls -A " + c.top + "/copy").prints("shown\n")
	b.do("read", "secrets/key").isRefused()
}

func TestBoxFilesWithoutTheirWorkingDirectory(t *testing.T) {
	skipInGuest(t)
	forKindsOfBox(t, func(c *caller, _ string, options []string) {
		b := c.newBox(append(options, "-C", "/home/guest")...)
		b.exec("cd /; rm -r /home/guest").prints("")
		b.feed("back", "write", "file").prints("")
		b.exec("pwd; cat file").prints("/home/guest\nback")
	}, onImage)
}
