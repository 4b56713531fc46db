package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestWorkingDirectoryIsReadOnly(t *testing.T) {
	c := newCaller(t)
	testbed.WriteFile(t, c.path("sub/file"), "text", 0o600)
	c.inside("cat sub/file").prints("text").saysNothing()
	for _, script := range []string{"touch new", "echo more >> sub/file", "chmod 666 sub/file", "mv sub/file sub/moved"} {
		c.inside(script).fails("Read-only")
		c.inside(script, "-w", ".").exits(0)
	}
}

func TestSystemIsReadOnly(t *testing.T) {
	c := newCaller(t)
	c.inside("cat /etc/os-release").prints(testbed.ReadFile(t, "/etc/os-release"))
	o := c.inside(`awk '$6 !~ /^ro/ { print $5 }' /proc/self/mountinfo`).exits(0)
	for mount := range strings.FieldsSeq(o.Stdout) {
		top, _, _ := strings.Cut(mount[1:], "/")
		o.check(mount == c.home || mount == "/tmp" || mount == "/var/tmp" || top == "dev" || top == "proc", "%s to be read-only", mount)
	}
	c.inside("mkdir /new").fails("Read-only")
}

func TestRestOfTheHostIsAbsent(t *testing.T) {
	c := newCaller(t)
	for _, path := range []string{c.write(c.home+"/.ssh/key", ""), c.write(c.top+"/other/file", ""), "/etc/shadow", "/var/log", "/run"} {
		c.outside("ls -d " + path).exits(0)
		c.inside("ls -d " + path).fails("No such file")
	}
	testbed.Must(t, os.Symlink(c.home+"/.ssh/key", c.path("link")))
	c.inside("cat link").fails("No such file")
	c.inside("cat link", "-r", "~/.ssh").exits(0)
}

func TestHomeIsNotSharedAsTheWorkingDirectory(t *testing.T) {
	c := newCaller(t)
	notes := c.write(c.home+"/notes", "text")
	for _, c.dir = range []string{c.home, c.top, "/"} {
		c.inside("cat "+notes).fails("No such file").says("working directory", "-r")
		c.run("--", "cat", notes).fails("No such file").says("-r")
		c.inside("cat "+notes, "-r", notes).prints("text").saysNothing()
	}
}

func TestPrivateSpace(t *testing.T) {
	c := newCaller(t)
	name := c.top[strings.LastIndex(c.top, "/")+1:] + ".private"
	c.inside(`for dir in "$HOME" /tmp /var/tmp /dev/shm; do cp /bin/echo "$dir/` + name + `" && cp /bin/echo "$dir/echo" && "$dir/echo" ok; done`).
		prints("ok\nok\nok\nok\n")
	for _, dir := range []string{c.home, "/tmp", "/var/tmp", "/dev/shm"} {
		c.wantNoFile(dir + "/" + name)
		c.inside("ls " + dir + "/" + name).fails("No such file")
	}
}

func TestOddHomes(t *testing.T) {
	c := newCaller(t)
	testbed.Must(t, os.Symlink(c.home, c.top+"/link"))
	for _, home := range []string{"", "/", "/nonexistent", "/tmp", "/usr/sbin", "/dev/null", "relative", c.top + "/link", c.home + "/"} {
		c.setenv("HOME", home)
		c.inside(`cd && touch file && echo ok`).prints("ok\n")
	}
}

func TestDeletedWorkingDirectory(t *testing.T) {
	c := newCaller(t)
	c.outside(`mkdir gone; cd gone; rmdir ../gone; $LOCKRUN -- pwd`).prints(c.home + "\n")
}

func TestDevIsMinimal(t *testing.T) {
	c := newCaller(t)
	c.inside("echo $(ls /dev) / $(ls /dev/pts)").prints("fd full null ptmx pts random shm stderr stdin stdout tty urandom zero / ptmx\n")
	c.inside("echo > /dev/null && head -qc 2 /dev/zero /dev/random /dev/urandom | wc -c").prints("6\n")
	c.inside("head -c 1 /dev/zero > /dev/full").fails("No space")
}

func TestProcIsFreshAndTheCommandIsNotInit(t *testing.T) {
	newCaller(t).inside("cd /proc; echo $$ / [0-9]*").prints("2 / 1 2\n")
}

func TestOrphansAreReaped(t *testing.T) {
	newCaller(t).inside(`pid=$(sh -c 'sleep 0.1 & echo $!'); while [ -e /proc/$pid ]; do sleep 0.05; done; echo reaped`).prints("reaped\n")
}

func TestRootOnlyFilesAreUnreadable(t *testing.T) {
	needRoot(t)
	c := newCaller(t)
	for _, dir := range []string{"/system", "/tools/lib"} {
		testbed.WriteFile(t, c.top+dir+"/open", "open", 0o644)
		testbed.WriteFile(t, c.top+dir+"/owner", "secret", 0o600)
		testbed.WriteFile(t, c.top+dir+"/group", "secret", 0o640)
	}
	c.setenv("PATH", c.mkdir(c.top+"/tools/bin")+":"+systemPath)
	c.afterMounting("mount --bind " + c.top + "/system /usr/src")
	for _, dir := range []string{"/usr/src", c.top + "/tools/lib"} {
		c.inside("cd " + dir + "; cat open owner group").hasStdout("open").fails("Permission denied")
		c.inside("cd "+dir+"; cat open owner group", "-r", dir).prints("opensecretsecret")
	}
	c.outside("head -c 1 /proc/vmallocinfo").exits(0)
	c.inside("head -c 1 /proc/vmallocinfo").fails("Permission denied")
}
