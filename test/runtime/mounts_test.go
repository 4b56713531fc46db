package runtime_test

import (
	"os"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// writable returns a script that prints each of these directories in which it can create a file.
func writable(dirs string) string {
	return "for d in " + dirs + "; do touch $d/new 2>/dev/null && echo $d; done; true"
}

// optionsOf is a script that prints the options of the topmost mount at a path.
func optionsOf(path string) string {
	return `awk '$5 == "` + path + `" {o = $6} END {print o}' /proc/self/mountinfo;`
}

// hostTmpfs mounts a tmpfs in the tests' own mount namespace.
func hostTmpfs(t *testing.T, dir string, flags uintptr) string {
	testbed.Must(t, os.MkdirAll(dir, 0o755))
	testbed.Must(t, unix.Mount("tmpfs", dir, "tmpfs", flags, ""))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

func TestBindMounts(t *testing.T) {
	b := newBundle(t, "cat /etc/deep/file /ro/file; "+writable("/rw /ro /etc"))
	testbed.WriteFile(t, b.dir+"/volume/file", "content\n", 0o644)
	b.bind("volume", "/rw")
	b.bind(b.dir+"/volume", "/ro", "ro")
	b.bind("volume/file", "/etc/deep/file")
	b.run().prints("content content /rw /etc")
	b.Root.Readonly = true
	b.run().prints("content content /rw")
	b.bind("missing", "/missing")
	b.run().fails(b.dir + "/missing")
}

func TestTmpfs(t *testing.T) {
	b := newBundle(t, optionsOf("/a")+"stat -c %a /a /tmp; stat -f -c %b /a; grep -o mode=750 /proc/mounts")
	testbed.Must(t, os.Chmod(b.rootfs+"/tmp", 0o750))
	b.Mounts = append(b.Mounts,
		specs.Mount{Destination: "/a", Type: "tmpfs", Source: "tmpfs", Options: []string{"ro", "noexec", "noatime", "mode=711", "size=64k"}},
		specs.Mount{Destination: "/tmp", Type: "tmpfs", Source: "tmpfs"})
	b.run().prints("ro,noexec,noatime 711 750 16 mode=750")
}

func TestTmpcopyup(t *testing.T) {
	b := newBundle(t, "cat /data/link; stat -c %a /data/sub/file; stat -f -c %T /data; echo changed >/data/sub/file")
	original := testbed.WriteFile(t, b.rootfs+"/data/sub/file", "original", 0o640)
	b.link("sub/file", "/data/link")
	b.Mounts = append(b.Mounts, specs.Mount{Destination: "/data", Type: "tmpfs", Source: "tmpfs", Options: []string{"tmpcopyup"}})
	b.run().prints("original640 tmpfs")
	equal(t, "the image's file", testbed.ReadFile(t, original), "original")
}

func TestTmpcopyupTakesAnyName(t *testing.T) {
	b := newBundle(t, "cat /data/*/*/file")
	testbed.WriteFile(t, b.rootfs+"/data/\xff/sub/file", "copied", 0o644)
	b.Mounts = append(b.Mounts, specs.Mount{Destination: "/data", Type: "tmpfs", Source: "tmpfs", Options: []string{"tmpcopyup"}})
	b.run().prints("copied")
}

func TestTmpcopyupReadsAsTheContainer(t *testing.T) {
	needRoot(t)
	b := newBundle(t, "cat /data/file")
	file := testbed.WriteFile(t, b.rootfs+"/data/file", "the host's", 0o644)
	b.mapUsers()
	b.Mounts = append(b.Mounts, specs.Mount{Destination: "/data", Type: "tmpfs", Source: "tmpfs", Options: []string{"tmpcopyup"}})
	b.run().prints("the host's")
	testbed.Must(t, os.Chmod(file, 0o600))
	b.run().fails("/data", "permission denied")
}

func TestRecursiveAttributes(t *testing.T) {
	needRoot(t)
	b := newBundle(t, writable("/ro /ro/sub /rro /rro/sub")+";"+optionsOf("/rro/sub"))
	hostTmpfs(t, b.dir+"/volume/sub", 0)
	b.bind("volume", "/ro", "ro")
	b.bind("volume", "/rro", "rro", "rnosuid", "rnoatime")
	b.run().prints("/ro/sub ro,nosuid,noatime")
}

func TestPropagation(t *testing.T) {
	needRoot(t)
	for _, c := range []struct {
		propagation   string
		inward, outer bool
	}{{"rprivate", false, false}, {"rslave", true, false}, {"rshared", true, true}} {
		t.Run(c.propagation, func(t *testing.T) {
			b := newBundle(t, idle)
			volume := hostTmpfs(t, b.dir+"/volume", 0)
			testbed.Must(t, unix.Mount("", volume, "", unix.MS_SHARED, ""))
			b.Linux.RootfsPropagation = c.propagation
			b.bind(volume, "/volume", c.propagation)
			b.grant("CAP_SYS_ADMIN")
			b.up()
			testbed.WriteFile(t, hostTmpfs(t, volume+"/in", 0)+"/file", "", 0o644)
			equal(t, "the host's mount arrives", b.exec("test -e /volume/in/file").Code == 0, c.inward)
			b.exec("mkdir /volume/out && mount -t tmpfs tmpfs /volume/out && touch /volume/out/file").ok()
			equal(t, "the container's mount leaves", exists(volume+"/out/file"), c.outer)
		})
	}
}

func TestIdmappedMounts(t *testing.T) {
	needRoot(t)
	b := newBundle(t, "stat -c %u /plain/file /mapped/file /own/file")
	testbed.WriteFile(t, b.dir+"/volume/file", "", 0o644)
	b.mapUsers()
	b.bind("volume", "/plain")
	b.bind("volume", "/mapped", "idmap")
	own := []specs.LinuxIDMapping{{HostID: 100007, Size: 1}}
	b.Mounts = append(b.Mounts, specs.Mount{Source: "volume", Destination: "/own", Options: []string{"bind"}, UIDMappings: own, GIDMappings: own})
	b.run().prints("65534 0 7")
}

func TestSourceThatOnlyTheRuntimeCanReach(t *testing.T) {
	needRoot(t)
	b := newBundle(t, "cat /volume/file")
	testbed.WriteFile(t, b.dir+"/private/volume/file", "content", 0o644)
	testbed.Must(t, os.Chmod(b.dir+"/private", 0o700))
	b.mapUsers()
	b.bind("private/volume", "/volume")
	b.run().prints("content")
}

func TestMaskedAndReadonlyPaths(t *testing.T) {
	b := newBundle(t, "cat /secret; ls /a; ls /b; "+writable("/a /b /etc"))
	b.file("/secret", "secret\n")
	b.file("/a/one", "")
	b.file("/b/two", "")
	b.run().prints("secret one two /a /b /etc")
	b.Linux.MaskedPaths = []string{"/secret", "/a", "/b", "/missing"}
	b.Linux.ReadonlyPaths = []string{"/etc", "/missing"}
	b.run().prints("")
}

func TestTmpfsCoversADirectoryThatTheContainerCannotEnter(t *testing.T) {
	needRoot(t)
	b := newBundle(t, "stat -c %a /masked /covered; "+optionsOf("/covered")+writable("/masked /covered"))
	b.mapUsers()
	for _, dir := range []string{"/masked", "/covered"} {
		b.file(dir+"/file", "")
		testbed.Must(t, os.Chmod(b.rootfs+dir, 0o700))
	}
	b.run().prints("700 700")
	b.Linux.MaskedPaths = []string{"/masked"}
	b.Mounts = append(b.Mounts, specs.Mount{Destination: "/covered", Type: "tmpfs", Source: "tmpfs", Options: []string{"noexec", "noatime", "mode=751"}})
	b.run().prints("1777 751 rw,noexec,noatime /covered")
}

func TestPathListedTwiceIsMaskedOnce(t *testing.T) {
	b := newBundle(t, "grep -c ' /etc ' /proc/self/mountinfo")
	b.Linux.MaskedPaths = []string{"/etc", "/etc"}
	b.run().prints("1")
}

func TestBindThatNamesAFlagDropsItsSourcesOthers(t *testing.T) {
	needRoot(t)
	b := newBundle(t, optionsOf("/plain")+optionsOf("/ro"))
	hostTmpfs(t, b.dir+"/volume", unix.MS_NOEXEC|unix.MS_NOSYMFOLLOW|unix.MS_NOATIME)
	b.bind("volume", "/plain", "rprivate")
	b.bind("volume", "/ro", "ro")
	b.run().prints("rw,noexec,noatime,nosymfollow ro,noatime")
	b.mapUsers() // which locks noexec
	b.run().prints("rw,noexec,noatime,nosymfollow ro,noexec,noatime")
	b.bind("volume", "/exec", "exec")
	b.run().fails("/exec", "operation not permitted")
}

func TestSourceMayBeAnEarlierMount(t *testing.T) {
	needRoot(t)
	b := newBundle(t, "stat -c %u /second/file /third/file")
	testbed.WriteFile(t, b.dir+"/volume/file", "", 0o644)
	b.mapUsers()
	b.bind("volume", "/first")
	b.bind("rootfs/first", b.rootfs+"/second") // a destination may be given by its path on the host
	b.bind("rootfs/first", "/third", "idmap")
	b.run().prints("65534 0")
}
