package integration

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// A node of these tests has the numbers of /dev/urandom, and so answers a harmless ioctl.
const ioctlSource = `#include <fcntl.h>
#include <linux/random.h>
#include <stdio.h>
#include <sys/ioctl.h>
int main(int argc, char **argv) {
	int count, fd = open(argv[1], argc > 2 ? O_RDONLY : O_RDWR);
	if (fd < 0) return perror("open"), 1;
	if (ioctl(fd, RNDGETENTCNT, &count) < 0) return perror("ioctl"), 1;
	puts("ok");
}`

const renderGroup = 4242

func (c *caller) makeNode(path string, mode uint32, gid int) string {
	c.t.Helper()
	needRoot(c.t)
	testbed.Must(c.t, unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(1, 9))))
	testbed.Must(c.t, os.Chown(path, 0, gid))
	testbed.Must(c.t, unix.Chmod(path, mode))
	return path
}

func (c *caller) ioctlOn(node string, options ...string) outcome {
	c.t.Helper()
	program := testbed.CompileC(c.t, ioctlSource)
	return c.run(slices.Concat(options, []string{"-r", program, "--", program}, strings.Fields(node))...)
}

// becomeUser makes each later run that of an ordinary user, who has these groups and a range of subordinate ids.
func (c *caller) becomeUser(groups string) {
	c.t.Helper()
	needPrograms(c.t, "newgidmap")
	lockrun := c.writeProgram(c.top+"/lockrun", testbed.ReadFile(c.t, testbed.Binary(c.t)))
	ids := c.write(c.top+"/ids", "nobody:300000:65536\n")
	c.outside("chown -R 65534:65534 " + c.home).exits(0)
	c.setenv("LOCKRUN_HOME", c.home+"/data")
	c.wrapper = []string{"unshare", "--mount", "sh", "-ec", fmt.Sprintf(`mount --bind %[1]s /etc/subuid; mount --bind %[1]s /etc/subgid
		shift; exec setpriv --reuid=65534 --regid=65534 --groups=%s %s "$@"`, ids, groups, lockrun), "sh"}
}

func TestDeviceAnswersIoctls(t *testing.T) {
	c := newCaller(t)
	root := testbed.Busybox(t)
	open, closed := c.makeNode(c.top+"/open", 0o666, 0), c.makeNode(c.top+"/closed", 0o660, renderGroup)
	for _, options := range [][]string{nil, onHost(), {"--rootfs", root}, {"--rootfs", root, "-u", "guest"}} {
		c.ioctlOn(open, options...).fails("open: ")
		c.ioctlOn(open, append(options, "--device", open)...).prints("ok\n")
		c.ioctlOn(closed, append(options, "--device", closed)...).prints("ok\n")
		c.ioctlOn(open, append(options, "--device", closed)...).fails("open: ")
	}
	if landlockABI() >= 5 {
		c.ioctlOn("/dev/other read-only", "-r", open+":/dev/other").fails("ioctl: Permission denied")
	}
	c.inside("chmod 600 "+open, "--device", open).fails("Read-only")
	c.inside("chmod 666 "+closed, onHost("--device", closed)...).fails("")
	if mode := c.stat(closed).Mode & 0o777; mode != 0o660 {
		t.Errorf("the host's node has the mode %o", mode)
	}
	_, r := c.runForResult("exit", python("import os; os.openpty()", "--device", closed)...)
	if r.ExitCode != 0 || strings.Contains(fmt.Sprint(r.Degraded), "root") {
		t.Errorf("want ptys, and a sandbox that is not the host's root: %+v", r)
	}
}

func TestDeviceByOtherNames(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	dir := c.mkdir(c.top + "/nodes/inner")
	node := c.makeNode(dir+"/node", 0o600, 0)
	c.write(dir+"/secret", "text")
	testbed.Must(t, os.Symlink(node, c.top+"/link"))
	c.ioctlOn(c.top+"/link", "--device", c.top+"/link").prints("ok\n")
	c.ioctlOn("/dev/other", "--device", node+":/dev/other:rwm").prints("ok\n")
	c.ioctlOn("/dev/all/inner/node", "--device", c.top+"/nodes:/dev/all").prints("ok\n")
	const unassigned = 240 // this node is never opened
	testbed.Must(t, unix.Mknod(c.top+"/block", unix.S_IFBLK|0o600, int(unix.Mkdev(unassigned, 300))))
	c.inside("stat -c '%F %t:%T %a' /dev/block", "--device", c.top+"/block:/dev/block").prints("block special file f0:12c 666\n")
	c.inside("ls "+dir, "--device", dir).prints("node\n")
	c.ioctlOn(node, "-w", dir).fails("Permission denied")
	c.ioctlOn(node, "-w", dir, "--device", node).prints("ok\n")
	c.ioctlOn(node, "--device", dir, "--hide", node).fails("open: ")
	c.ioctlOn(node, "--policy", c.write("policy.toml", fmt.Sprintf("device = [%q]", node))).prints("ok\n")
	c.inside("true", onHost("--device", node+":/dev/other")...).isRefused("--device", "needs namespaces")
}

// A pty stands in for a serial port. It cannot be given a second node, as a root caller's other devices are.
func TestDeviceThatIsAPty(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	const withPty = `import os, subprocess, sys
pty = os.ttyname(os.openpty()[1])
sys.exit(subprocess.call([os.environ["LOCKRUN"], *(arg.replace("PTY", pty) for arg in sys.argv[1:])]))`
	run := func(args string) outcome {
		t.Helper()
		return c.finish(c.program(append([]string{"python3", "-c", withPty}, strings.Fields(args)...)...))
	}
	run("--device PTY:/dev/modem -- stty -F /dev/modem speed").prints("38400\n")
	run("--isolation landlock -- stty -F PTY speed").fails("Permission denied")
	run("--isolation landlock --device PTY -- stty -F PTY speed").prints("38400\n")
}

func TestDeviceOfAUsersGroup(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	node, root := c.makeNode(c.top+"/render", 0o660, renderGroup), testbed.BusyboxTar(t)
	const script = "head -c 3 %s | wc -c"
	read := fmt.Sprintf(script, node)
	c.becomeUser("1")
	c.inside(read, "--device", node).isRefused(node, "permission denied, outside the sandbox too")
	c.becomeUser(fmt.Sprint(renderGroup))
	c.run("image", "import", root, "busybox").exits(0)
	for _, options := range [][]string{nil, onHost(), {"--image", "busybox", "-u", "guest"}} {
		c.inside(read, append(options, "--device", node)...).prints("3\n")
	}
	b := c.newBox("--image", "busybox", "--device", node)
	b.exec(read).prints("3\n")
	b.exec(read, "-u", "guest").prints("3\n")

	// As with the ACL that a desktop gives its user, only the caller's own uid opens this one.
	testbed.Must(t, os.Chown(node, 65534, 0))
	c.inside(read, "--image", "busybox", "-u", "guest", "--device", node).prints("3\n")
}

func TestDeviceInABox(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	node, other := c.makeNode(c.top+"/node", 0o600, 0), c.makeNode(c.top+"/other", 0o600, 0)
	link := c.top + "/link"
	testbed.Must(t, os.Symlink(node, link))
	read := "head -c 3 " + link + " | wc -c"
	var b testBox
	for _, options := range [][]string{onHost(), {"--rootfs", testbed.Busybox(t)}, nil} {
		b = c.newBox(append(options, "--device", link)...)
		b.exec(read).prints("3\n")
		b.do("stop").exits(0)
		b.do("start").exits(0)
		b.exec(read).prints("3\n")
		b.do("diff").prints("")
		fork := c.nameBox()
		b.do("fork", fork.name).exits(0)
		fork.exec(read).prints("3\n")
	}
	b.do("stop").exits(0)
	testbed.Must(t, os.Remove(node))
	b.do("start").exits(0).says("starts without --device " + link)
	b.exec("test -c " + link).exits(1)
	b.do("stop").exits(0)
	c.outside("ln -sf " + other + " " + link).exits(0)
	b.do("start").isRefused("--device", "when the box was made")
}

func TestDeviceIsSuggested(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	node := c.makeNode(c.top+"/node", 0o666, 0)
	c.run("--", "dd", "if="+node, "count=0").exits(1).says("give it with --device " + node)
	c.run("--device", node, "--", "ls", node, "missing").exits(2).saysNothing()
	for _, options := range [][]string{nil, onHost(), {"-w", c.top}} {
		c.inside("head -c 1 "+node, append(options, "--why")...).hasInStderr("add: --device " + node + "\n").hasInStderr("attack its driver")
	}
	c.inside("head -c 1 "+node+" >/dev/null", "--why", "--device", node).exits(0).saysNothing()
}

func TestBadDevicesAreRefused(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.write("file", "")
	for line, words := range map[string]string{
		"--device file":                       "it is not a device",
		"--device .":                          "holds none",
		"--device /dev":                       "holds too much",
		"--device /dev/zero -r /dev/zero":     "give one of the two",
		"--device /dev/missing":               "no such file",
		"--device /dev/zero:r":                "always given for reading, writing and ioctls",
		"--device /dev/zero:/proc/x":          "has its own",
		"--device /dev/zero:/x -r file:/x":    "shared at /x already",
		"--device lockrun.invalid/widget=one": "no CDI spec",
		"--gpu first":                         "want all",
		"--gpu 0,":                            "want all",
		"--gpu -1":                            "want all",
		"--gpus all":                          "--gpu all",
	} {
		c.inside("true", strings.Fields(line)...).isRefused(words)
	}
	explained := c.run("--device", "/dev/zero:/dev/none:rw", "--gpu", "all", "--gpu", "none", "--explain").exits(0)
	explained.check(strings.Contains(explained.Stdout, "device = [\n  \"/dev/zero:/dev/none\",\n]\n") && !strings.Contains(explained.Stdout, "gpu ="), "the device")
	c.inside("head -c 2 /dev/none", "--policy", c.write("policy.toml", explained.Stdout)).prints("\x00\x00")
}
