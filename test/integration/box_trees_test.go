package integration

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestBoxFilesCopyAReadOnlyTreeAgain(t *testing.T) {
	skipInGuest(t)
	forKindsOfBox(t, func(c *caller, _ string, options []string) {
		c.t.Cleanup(func() { c.outside("chmod -R u+rwx " + c.top + "/home") })
		shared := c.mkdir(c.top + "/home/shared")
		c.outside("mkdir -p ro/sub ../shared/ro; echo 1 > ro/sub/f; chmod -R a-w ro ../shared/ro").exits(0)
		b := c.newBox(append(options, "-r", shared)...)
		for _, text := range []string{"first", "second"} {
			c.outside("chmod u+w ro/sub/f; echo " + text + " > ro/sub/f; chmod u-w ro/sub/f").exits(0)
			c.box("cp", "ro", b.at(".")).prints("")
			c.box("cp", "ro", b.at("named")).prints("")
			b.feed(c.box("cp", b.at("ro"), "-").exits(0).Stdout, "import", "in").prints("")
			c.box("cp", b.at("in/."), "back").prints("")
			c.outside("cd back; stat -c %a ro ro/sub ro/sub/f; cat ro/sub/f").prints("555\n555\n444\n" + text + "\n")
		}
		b.exec("stat -c %a ro/sub named in/ro").prints("555\n555\n555\n")
		b.feed("x", "write", "file").prints("")
		before := c.stat(shared + "/ro").Ctim
		c.box("cp", "ro", b.at(shared)).isRefused()
		if c.stat(shared+"/ro").Ctim != before {
			c.t.Error("the mode of a directory in a read-only share was set")
		}
	})
}

// makeDeepTree creates a deep tree, and returns the path of a file at the bottom. The file has a hard link at the top.
func (c *caller) makeDeepTree(name string, levels, nameLength int) string {
	level := strings.Repeat("d", nameLength)
	fd, err := unix.Open(c.mkdir(name), unix.O_PATH|unix.O_CLOEXEC, 0)
	for i := 0; err == nil && i < levels; i++ {
		above := fd
		testbed.Must(c.t, unix.Mkdirat(above, level, 0o755))
		fd, err = unix.Openat(above, level, unix.O_PATH|unix.O_CLOEXEC, 0)
		unix.Close(above)
	}
	testbed.Must(c.t, err)
	defer unix.Close(fd)
	testbed.Must(c.t, unix.Linkat(unix.AT_FDCWD, c.write(name+"/top", "deep"), fd, "file", 0))
	c.t.Cleanup(func() { c.outside("rm -rf ./*") })
	return strings.Repeat(level+"/", levels) + "file"
}

func TestBoxFilesTakeADeepTreeInEveryVerb(t *testing.T) {
	skipInGuest(t)
	forKindsOfBox(t, func(c *caller, kind string, options []string) {
		const levels = 300
		bottom := c.makeDeepTree("tree", levels, 40)
		b := c.newBox(append(options, "--cow", c.mkdir("shared"))...)
		c.box("cp", "tree", b.at("/tmp")).prints("")
		b.feed(b.do("export", "/tmp/tree").exits(0).Stdout, "import", c.path("shared")).prints("")
		b.do("snapshot", "saved").exits(0)
		b.do("rollback", "saved").exits(0)
		o := b.do("diff").exits(0)
		o.check(strings.Count(o.Stdout, bottom) == 2, "the deep file twice")
		b.do("apply").exits(0)
		next := c.nameBox()
		if kind == onImage {
			b.do("commit", "committed").exits(0)
			c.t.Cleanup(func() { c.run("image", "rm", "committed").exits(0) })
			next.do("create", "--image=committed").exits(0)
		} else {
			b.do("fork", next.name).exits(0)
		}
		c.box("cp", next.at("/tmp/tree"), "back").prints("")
		c.outside(`find shared back -name file -printf '%d %n %s\n'`).prints(strings.Repeat(fmt.Sprintln(levels+1, 2, 4), 2))
	})
}
