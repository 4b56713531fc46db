package images

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// printCapability prints the size and the permitted set of a file's capability. It has 20 bytes if it is for the sandbox's own root.
const printCapability = `
#include <stdio.h>
#include <sys/xattr.h>
int main(int argc, char **argv) {
	unsigned value[6] = {0};
	long size = getxattr(argv[1], "security.capability", value, sizeof value);
	printf("%ld %x\n", size, value[1]);
}`

func TestOwnersAndCapabilities(t *testing.T) {
	forEachCaller(t, func(u *user, hasIDs bool) {
		archive := testbed.SavedImage(u.t, `{"User":"keeper"}`, busybox(u.t), testbed.Layer(u.t,
			"ping mode=755 owner=7:8 "+testbed.NetRaw, "closed/ mode=0", "closed/a text=a", "home/guest/ mode=711 owner=1234:50",
			"private/ mode=700 owner=9:9", "private/passwd mode=600 owner=9:9 text=keeper:x:9:9::/:/bin/sh%0aroot:x:0:0::/root:/bin/sh%0a",
			"etc/passwd symlink=/private/passwd", "far owner=1000000:8",
		), testbed.Layer(u.t, "closed/b", "home/guest/file owner=1234:50", "pong link=ping"))
		testbed.Must(u.t, os.Chmod(archive, 0o644))
		imported := u.run("image", "import", archive, "app")
		u.succeeded(imported)
		u.sees("app", "id -u", "9\n")

		owners, lost := "7:8 755\n1234:50 711\n1234:50 644\n0:0 0\n", "lockrun: 1 of the image's files belong to root"
		switch {
		case u.wrapper == nil && !isRoot:
			return // the caller may or may not have subordinate ids
		case u.wrapper == nil:
			lost = ""
		case !hasIDs:
			owners, lost = "0:0 755\n0:0 711\n0:0 644\n0:0 0\n", "lockrun: 6 of the image's files belong to root"
		}
		if !strings.HasPrefix(imported.Stderr, lost) || lost == "" && imported.Stderr != "" {
			u.t.Errorf("want %q on stderr\n%v", lost, imported)
		}
		u.sees("app", "stat -c '%u:%g %a' /pong /home/guest /home/guest/file /closed", owners, "-u", "0")
		u.sees("app", "/probe /ping; /probe /pong", "20 2000\n20 2000\n", "-u", "0", "-r", testbed.CompileC(u.t, printCapability)+":/probe")
		u.image("rm", "app")
		u.wantEmpty()
	})
}

type removal struct {
	Names, Images []string
	InUse         []string `json:"in_use"`
}

func TestListAndRemove(t *testing.T) {
	u := newUser(t)
	equal(t, "an empty list", u.image("ls", "--json"), "[]\n")
	u.image("prune")
	u.refused("rm app", "app", "no such image")
	u.image("rm", "-f", "app")
	archive := saved(t, "a")
	for _, name := range []string{"docker.io/library/b", "a:1", "c"} {
		u.image("import", archive, name)
	}
	id := u.list()[0].ID
	short := id[len("sha256:"):][:12]
	if table := strings.Split(u.image("ls"), "\n"); len(table) != 5 || !slices.Equal(strings.Fields(table[2])[:2], []string{"b:latest", short}) {
		t.Errorf("the table is %q", table)
	}
	equal(t, "IDs", u.image("ls", "-q"), short+"\n")
	u.refused("rm missing c", "missing", "no such image")
	u.sees(short, "echo ok", "ok\n")
	equal(t, "removed by ID", fmt.Sprint(len(decode[removal](t, u.image("rm", "--json", short)).Names), len(u.list())), "2 0")
	u.wantEmpty()
	if o := u.run("--image", id, "--", "true"); o.Code != 125 || !strings.Contains(o.Stderr, "no such image") {
		t.Error(o)
	}
}

func TestARunningImageOutlastsRemoval(t *testing.T) {
	u := newUser(t)
	id := strings.TrimSpace(u.image("import", "-q", saved(t, "greeting text=hello"), "app"))
	cmd := u.lockrun("--image", "app", "--", "sh", "-c", "echo started; read line; cat /greeting")
	input, err := cmd.StdinPipe()
	testbed.Must(t, err)
	run := testbed.Start(t, cmd)
	run.Await("started")
	equal(t, "prune", fmt.Sprint(decode[removal](t, u.image("prune", "--all", "--json"))), fmt.Sprint(removal{InUse: []string{id}}))
	equal(t, "rm", u.image("rm", "app"), "untagged app:latest\nkept "+id+" (a sandbox or a box uses it)\n")
	_ = input.Close()
	equal(t, "the run's output", u.succeeded(run.Wait()), "started\nhello")
	u.image("prune")
	u.wantEmpty()
}

func TestANewerStoreIsRefused(t *testing.T) {
	u := newUser(t)
	archive := testbed.SavedImage(t, "{}", testbed.Layer(t, "a"))
	u.image("import", archive, "app")
	testbed.WriteFile(t, u.store()+"/format", "2\n", 0o600)
	for _, verb := range []string{"ls", "rm app", "prune --all", "export app out", "import " + archive + " other"} {
		u.refused(verb, `format "2"`, "upgrade")
	}
	testbed.WriteFile(t, u.store()+"/format", "1\n", 0o600)
	equal(t, "images", len(u.list()), 1)
}

func TestADamagedStoreRecovers(t *testing.T) {
	u := newUser(t)
	archive := saved(t, "greeting text=hello")
	for _, dir := range []string{"names", "records"} {
		for _, mend := range [][]string{{"ls"}, {"prune"}} {
			u.image("import", archive, "app")
			testbed.Must(t, os.Truncate(u.stored(dir)[0], 0))
			u.refused("export app out", "is damaged", "prune")
			u.image(mend...)
			u.image("import", archive, "app")
			u.sees("app", "cat /greeting", "hello")
		}
	}
}

// mount mounts a filesystem until the test ends, in the mount namespace that TestMain created.
func (u *user) mount(arguments string) {
	needRoot(u.t)
	u.shell("mkdir -p lockrun lower upper work; mount " + arguments + " lockrun")
	u.t.Cleanup(func() { u.shell("umount -l lockrun") })
}

func TestFullDisk(t *testing.T) {
	u := newUser(t)
	u.mount("-t tmpfs -o size=6m tmpfs")
	u.image("import", testbed.BusyboxTar(t), "small")
	u.refused("import "+testbed.SavedImage(t, "{}", testbed.Layer(t, "zeros text="+strings.Repeat("0", 1500<<10)))+" large", "no space left", "prune")
	u.wantEmpty("tmp")
	u.shell("cat /dev/zero > lockrun/filler || true")
	u.sees("small", "echo ok", "ok\n")
	u.image("rm", "small")
	u.wantEmpty()
}

func TestReadOnlyStore(t *testing.T) {
	u := newUser(t)
	u.mount("-t tmpfs tmpfs")
	u.image("import", testbed.BusyboxTar(t), "app")
	u.shell("mount -o remount,ro lockrun")
	u.sees("app", "touch /new && echo ok", "ok\n")
	equal(t, "images", len(u.list()), 1)
	u.image("export", "app", "out")
	u.refused("import out other", "read-only", "LOCKRUN_HOME")
	u.refused("rm app", "read-only")
}

func TestStoreOnOverlayfsIsFlattened(t *testing.T) {
	u := newUser(t)
	u.mount("-t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay")
	u.image("import", saved(t, "etc/.wh.group", "home/.wh..wh..opq", "home/new"), "app")
	equal(t, "directories", len(u.stored("layers")), 1)
	u.sees("app", "ls /home; ! test -e /etc/group && touch /new", "new\n")
	u.image("export", "app", "out")
	equal(t, "layers exported", decode[summary](t, anotherUser(t).image("import", "--json", u.dir+"/out", "app")).Layers, 2)
}

func TestWithoutUserNamespaces(t *testing.T) {
	u := newUser(t)
	u.becomeNobody("")
	u.wrapper = append(u.wrapper, "unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "sh", "-ec",
		`echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --inh-caps=-all --ambient-caps=-all "$@"`, "sh")
	u.image("import", testbed.SavedImage(t, "{}", testbed.Layer(t, "a/ mode=555", "a/a mode=444"), testbed.Layer(t, "a/.wh.a", "a/b")), "app")
	u.image("export", "app", "out")
	if o := u.run("--image", "app", "--", "true"); o.Code != 125 || !strings.Contains(o.Stderr, "namespaces") {
		t.Error(o)
	}
	u.image("rm", "app")
	u.wantEmpty()
}
