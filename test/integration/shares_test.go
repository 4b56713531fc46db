package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestReadAndWrite(t *testing.T) {
	c := newCaller(t)
	data := c.mkdir(c.top + "/data")
	file := c.write(data+"/a: file", "text")
	testbed.Must(t, os.Symlink("data", c.top+"/link"))

	c.inside("cat "+data+"/*; touch "+data+"/new", "-r", data).hasStdout("text").fails("Read-only")
	c.inside("cat /in/deep/*; ls "+data, "--read", data+":/in/deep").hasStdout("text").fails("No such file")
	c.inside("cat "+c.top+"/link/*", "-r", c.top+"/link").prints("text")
	c.inside("printf ' more' >> /file", "-w", file+":/file").exits(0)
	c.inside("printf made > "+data+"/new", "--write", "../../data").exits(0)
	c.wantFile(file, "text more")
	c.wantFile(data+"/new", "made")
}

func TestWriteInsideRead(t *testing.T) {
	c := newCaller(t)
	c.mkdir("out")
	for _, options := range [][]string{{"-w", "out"}, {"-w", "out", "-r", "."}} {
		c.inside("touch out/file && echo wrote && touch file", options...).hasStdout("wrote\n").fails("Read-only")
	}
}

func TestReadInsideWriteProtectsThatPart(t *testing.T) {
	c := newCaller(t)
	attempts := []string{
		"echo changed > a/b/kept/file",
		"rm a/b/kept/file",
		"ln a/b/kept/file link && echo changed > link",
		"mv a/b/kept a/b/old && mkdir a/b/kept",
		"mv a/b a/old && mkdir -p a/b/kept",
		"mv a old && mkdir -p a/b/kept",
	}
	script := "touch a/b/free && echo wrote"
	for i, attempt := range attempts {
		script += "; (" + attempt + ") && echo " + strconv.Quote(attempt)
		c.dir = c.mkdir(fmt.Sprint(c.home, "/unprotected", i))
		c.write("a/b/kept/file", "original")
		c.inside(attempt, "-w", ".").exits(0)
	}
	for i, options := range []string{
		"-w . -r a/b/kept", "-r a/b/kept/file -w .", "-w . -r a/b/kept:/elsewhere",
		"-w .:/work -r a/b/kept", "-w .:/work -r a/b/kept:/work/a/b/kept",
		"-w . -w .:/alias -C /alias -r a/b/kept", "-w .:/work -w .:/alias -C /alias -r a/b/kept:/work/a/b/kept",
	} {
		c.dir = c.mkdir(fmt.Sprint(c.home, "/protected", i))
		c.write("a/b/kept/file", "original")
		c.inside(script, strings.Fields(options)...).hasStdout("wrote\n").fails("Read-only")
		c.wantFile("a/b/kept/file", "original")
	}
}

func TestHide(t *testing.T) {
	c := newCaller(t)
	c.write("a/open", "open")
	c.write("a/keys/key", "secret")
	const attempts = `cat a/open a/keys/key; mv a/keys a/moved; mv a moved; ln a/keys/key link; umount a/keys/key a/keys
		chmod 777 a/keys; cat a/keys/key a/moved/key moved/keys/key link`
	for _, options := range []string{
		"--hide a/keys", "--hide a/keys/key", "-w . --hide a/keys", "-w . --hide a/keys/key", "-w . -r a/keys --hide a/keys",
		"-w .:/work --hide a/keys", "-w .:/work --hide /work/a/keys/key", "-w . -r .:/alias -C /alias --hide a/keys",
		"-w . -w .:/alias --hide /alias/a/keys",
	} {
		c.inside(attempts, strings.Fields(options)...).hasStdout("open").fails("")
		c.wantFile("a/keys/key", "secret")
	}
	c.inside("cat a/keys/key").prints("secret")
	c.inside("ls a/keys", "--hide", "a/keys").fails("Permission denied")
	c.inside("echo changed > a/keys/key", "-w", ".", "--hide", "a/keys/key").fails("")
	c.inside("cat /keys/key", "-r", "a/keys:/keys", "--hide", "a/keys").fails("")
	c.inside("cat /etc/os-release", "--hide", "/etc/os-release").fails("")

	testbed.Must(t, os.Symlink("a/keys/key", c.path("shortcut")))
	c.inside("cat shortcut a/keys/key", "--hide", "shortcut").hasStdout("").fails("Permission denied")
}

// Docker leaves such directories in a project, as a database's volume.
func TestHideADirectoryThatTheCallerCannotEnter(t *testing.T) {
	needRoot(t)
	needMounts(t)
	c := newCaller(t)
	c.outside("chown -R nobody " + c.top + " && mkdir -m 700 closed").exits(0)
	c.wrapper = []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}
	c.inside("stat -c %a closed", "-w", ".").prints("700\n")
	c.inside("stat -c %a closed", "-w", ".", "--hide", "closed").prints("111\n")
	c.inside("echo text > closed/file; cat closed/file", "-w", ".", "--tmpfs", c.path("closed")+":size=1M").prints("text\n")
}

func TestRestrictionsHoldAroundWhatIsSharedInsideThem(t *testing.T) {
	c := newCaller(t)
	c.write("a/b/open/file", "open")
	c.write("a/b/key", "secret")
	c.inside("cat a/b/open/file a/b/key", "-w", ".", "--hide", "a", "-r", "a/b/open").hasStdout("open").fails("")
	c.inside("cat a/b/key", "-w", ".", "--hide", "a/b/open", "--hide", "a").hasStdout("").fails("")
	c.inside("touch /x/a/b/new", "-w", ".:/x", "-r", "a/b/open:/c", "-r", "a").fails("Read-only")
	c.inside("touch /x/a/b/new", "-w", ".:/x", "-r", "a/b/open:/c").exits(0)
}

func TestMountsInsideAShareFollowItsMode(t *testing.T) {
	c := newCaller(t)
	c.write(c.top+"/other/file", "text")
	c.afterMounting("mount --bind " + c.top + "/other " + c.mkdir("mounted"))
	c.inside("cat mounted/file; touch mounted/new").hasStdout("text").fails("Read-only")
	c.inside("touch mounted/new", "-w", ".").exits(0)
	c.wantFile(c.top+"/other/new", "")
}

func TestFilesBelongToTheCaller(t *testing.T) {
	c := newCaller(t)
	for i, options := range [][]string{{"-w", "."}, {"-w", ".", "-u", "0"}, {"-w", ".", "-u", "4321:99"}, {"-w", ".", "-u", "nobody"}} {
		dir := fmt.Sprint("dir", i)
		c.inside("mkdir "+dir+" && cd "+dir+" && touch file && test -O file && test -G file", options...).exits(0)
		for _, name := range []string{dir, dir + "/file"} {
			if stat := c.stat(name); int(stat.Uid) != os.Geteuid() || int(stat.Gid) != os.Getegid() {
				t.Errorf("with %q, %s belongs to %d:%d", options, name, stat.Uid, stat.Gid)
			}
		}
	}
}

func TestRootWritesInAnotherUsersDirectoryAsThatUser(t *testing.T) {
	needRoot(t)
	c := newCaller(t)
	testbed.Must(t, os.Chown(c.dir, 4321, 99))
	c.inside("touch file && test -O file", "-w", ".").exits(0)
	if stat := c.stat("file"); stat.Uid != 4321 || stat.Gid != 99 {
		t.Errorf("the file belongs to %d:%d, want 4321:99", stat.Uid, stat.Gid)
	}
}

func TestNoSetIDFileCanBeLeft(t *testing.T) {
	c := newCaller(t)
	probe := c.probePath()
	withMode := func(mode string) string {
		return fmt.Sprintf("for call in chmod fchmod fchmodat creat openat mknod tmpfile openat2; do %s $call $call-%s %[2]s; done", probe, mode)
	}
	options := []string{"-w", ".", "-r", probe}
	c.inside(withMode("755"), options...).prints(strings.Repeat("ok\n", 7) + "ENOSYS\n")
	for _, mode := range []string{"4755", "2755"} {
		c.outside("cd ~; " + withMode(mode)).prints(strings.Repeat("ok\n", 8))
		for _, options := range [][]string{options, slices.Concat(options, c.allowAll(), asRootInside())} {
			c.inside(withMode(mode), options...).prints(strings.Repeat("EPERM\n", 7) + "ENOSYS\n")
		}
	}
	c.outside("find . -perm /6000").prints("")
}

func TestNoDeviceCanBeLeft(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"null-device", "whiteout"} {
		t.Run(kind, func(t *testing.T) {
			c := newCaller(t)
			if isRoot() || kind == "whiteout" {
				c.probeOutside(kind, c.top+"/device").prints("ok\n")
			}
			for i, options := range [][]string{nil, c.allowAll()} {
				o := c.probeInside(slices.Concat(options, []string{"-w", "."}, asRootInside()), kind, fmt.Sprint("device", i))
				o.check(o.Stdout == "EPERM\n" || o.Stdout == "EACCES\n", "a refusal")
			}
			c.outside("find . -type c").prints("")
		})
	}
}

func TestDeviceInASharedDirectoryCannotBeOpened(t *testing.T) {
	needRoot(t)
	c := newCaller(t)
	c.probeOutside("null-device", "device").prints("ok\n")
	c.inside("cat device", "-w", ".").fails("Permission denied")
	c.inside("cat /device", "-w", "/dev/null:/device").exits(0)
}

// ldconfig does this to /etc/ld.so.cache whenever a package is installed.
func TestHostReplacesASharedFileDuringTheSetUp(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	shared := c.write("../setting", "text\n")
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		draft, delay := c.write("../setting.new", "text\n"), time.Duration(random.Int64N(int64(12*time.Millisecond)))
		replaced := make(chan error)
		time.AfterFunc(delay, func() { replaced <- os.Rename(draft, shared) })
		c.run("-r", shared+":/setting", "--", "true").exits(0)
		if err := <-replaced; err != nil {
			t.Fatal(err)
		}
	}
}
