package integration

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// snapshot describes a tree in enough detail to reveal an entry that was created and then removed.
func snapshot(t *testing.T, root string) (entries []string) {
	t.Helper()
	testbed.Must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err == nil {
			err = unix.Lstat(path, &stat)
		}
		entries = append(entries, fmt.Sprintf("%s %o %d:%d %d %v", path, stat.Mode, stat.Uid, stat.Gid, stat.Size, stat.Ctim))
		return err
	}))
	return entries
}

func wantUnchanged(t *testing.T, root string, before []string) {
	t.Helper()
	for _, entry := range snapshot(t, root) {
		if !slices.Contains(before, entry) {
			t.Errorf("new or changed: %s", entry)
		}
	}
}

func TestRootfs(t *testing.T) {
	c := newCaller(t)
	root := testbed.Busybox(t)
	c.write("file", "text")
	before := snapshot(t, root)
	inRoot := func(script string, options ...string) outcome {
		t.Helper()
		return c.inside(script, append(options, "--rootfs", root)...)
	}

	inRoot("readlink /bin/sh; ls /usr").hasStdout("busybox\n").fails("No such file")
	inRoot("cat file /etc/group").prints("text" + testbed.ReadFile(t, root+"/etc/group"))
	inRoot("touch /tmp/file /dev/shm/file ~/file && test -e /proc/self/status").exits(0)
	inRoot("echo $(id -u):$(id -g) $HOME; touch ~/file", "-u", "guest:staff").prints("1234:50 /home/guest\n")
	inRoot("pwd", "-C", "/etc").prints("/etc\n")
	inRoot("cat /etc/passwd", "--hide", root+"/etc/passwd").prints("")
	inRoot("cat /etc/passwd /etc/group", "--hide", "/etc/group").prints(testbed.ReadFile(t, root+"/etc/passwd"))
	inRoot("cat /etc/hosts", "--net", "host").prints(testbed.ReadFile(t, "/etc/hosts"))
	inRoot("touch /new /etc/new && echo >> /etc/passwd && rm /bin/ls && rm -r /etc/new && test ! -e /bin/ls").exits(0)
	inRoot("ls /new").fails("No such file")
	inRoot("touch made").fails("Read-only")
	for _, dest := range []string{"/work", "/etc/deep/missing/place", "/home/guest/a/b"} {
		inRoot("pwd; echo "+dest+" > made; test -e /etc/passwd", "-w", ".:"+dest).prints(dest + "\n")
		c.wantFile("made", dest+"\n")
	}
	c.run("--rootfs", root, "--", "python3").exits(127).says("python3")
	wantUnchanged(t, root, before)
}

func TestRootfsWithoutMountPoints(t *testing.T) {
	c := newCaller(t)
	root := c.top + "/root"
	c.writeProgram(root+"/probe", testbed.ReadFile(t, c.probePath()))
	before := snapshot(t, root)
	c.run("--rootfs", root, "--", "/probe", "open-to-write", "/dev/null").prints("ok\n")
	wantUnchanged(t, root, before)
}

func TestRootfsLinksStayInsideIt(t *testing.T) {
	c := newCaller(t)
	root, target := testbed.Busybox(t), c.mkdir(c.top+"/target")
	c.write(target+"/secret", "text")
	testbed.Must(t, os.Symlink(target, root+"/link"))
	before := snapshot(t, target)
	c.outside("cat " + root + "/link/secret").prints("text")
	c.inside("touch /link/work/made; cat /link/secret", "--rootfs", root, "-w", ".:/link/work").fails("No such file")
	c.wantFile("made", "")
	wantUnchanged(t, target, before)
}
