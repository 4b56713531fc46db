package images

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// describeTree is a script whose output depends only on a tree, and not on whether it runs in a sandbox.
const describeTree = `cd "$0" && busybox find tree | busybox sort | while read -r path; do busybox stat -c '%N %F %a %u:%g' "$path"; ` +
	`[ ! -f "$path" ] || busybox stat -c '%s %h %Y' "$path"; done`

// makeLayout has umoci build layout:base and, over it, layout:edited.
func (u *user) makeLayout() {
	rootless := "--rootless"
	if isRoot {
		rootless = ""
	}
	u.shell(fmt.Sprintf(`umoci init --layout layout; umoci new --image layout:base; umoci unpack %s --image layout:base bundle
		tar -xf %s -C bundle/rootfs
		(cd bundle/rootfs; mkdir -p tree/{gone,emptied,kept}; cd tree; touch gone/a emptied/a kept/a was-file; echo x > linked; ln linked kept/link
			touch -d @2000 linked kept/a)
		umoci repack --refresh-bundle --image layout:base bundle
		(cd bundle/rootfs/tree; rm -r gone emptied was-file; mkdir emptied was-file; echo y > emptied/b; ln -s /nowhere dangling; mkfifo fifo
			touch -d @1000 emptied/b; chmod 1775 kept; [ $UID != 0 ] || chown 12:34 kept emptied/b)
		umoci repack --image layout:edited bundle`, rootless, testbed.BusyboxTar(u.t)))
}

func TestImportAndExportAgreeWithOtherTools(t *testing.T) {
	needRoot(t)
	u := newUser(t)
	u.makeLayout()
	want := u.succeeded(testbed.Run(t, u.program("sh", "-c", describeTree, "bundle/rootfs")))
	if !strings.Contains(want, "tree/kept directory 1775 12:34") {
		t.Fatal(want)
	}
	u.shell(`copy() { skopeo --insecure-policy copy -q oci:layout:edited "$@"; }
		copy oci-archive:oci.tar; copy docker-archive:saved.tar:app:1; gzip -1k saved.tar; copy --dest-compress-format zstd oci:zstd:1`)
	for _, command := range []string{
		"$LOCKRUN image import layout app --ref edited", "$LOCKRUN image import zstd app", "$LOCKRUN image import oci.tar app",
		"$LOCKRUN image import saved.tar app", "$LOCKRUN image import - app < saved.tar", "cat saved.tar.gz | $LOCKRUN image import - app",
	} {
		u.image("prune", "--all")
		u.shell(command)
		u.sees("app", strings.Replace(describeTree, `"$0"`, "/", 1), want)
	}

	id := u.list()[0].ID
	u.image("export", "app", "a.tar")
	u.image("export", "-o", "b.tar", "app")
	u.shell(`$LOCKRUN image export app | cmp - a.tar; cmp a.tar b.tar; mkdir exported; tar -xf a.tar -C exported; umoci unpack --image exported:latest again
		skopeo --insecure-policy copy -q docker-archive:a.tar:app:latest dir:from-docker; skopeo --insecure-policy copy -q oci-archive:a.tar dir:from-oci`)
	equal(t, "the tree that umoci unpacks", u.succeeded(testbed.Run(t, u.program("sh", "-c", describeTree, "again/rootfs"))), want)
	equal(t, "the ID after a round trip", anotherUser(t).image("import", "-q", u.dir+"/a.tar", "copy"), id+"\n")
}

func TestImportChoosesAmongImages(t *testing.T) {
	u := newUser(t)
	u.makeLayout()
	u.refused("import layout app", "--ref", "base, edited")
	u.refused("import layout app --ref other", "--ref", "base, edited")
	equal(t, "layers of the image that has the name's tag", decode[summary](t, u.image("import", "--json", "layout", "app:base")).Layers, 1)
}

func TestImportRootFilesystem(t *testing.T) {
	u := newUser(t)
	rootfs := testbed.BusyboxTar(t)
	for _, compress := range []string{"cat", "gzip -1", "zstd -1", "bzip2 -1", "xz -0"} {
		u.shell(fmt.Sprintf("%s < %s > rootfs; $LOCKRUN image import rootfs from-file; cat rootfs | $LOCKRUN image import - piped", compress, rootfs))
		equal(t, "layers", len(u.stored("layers")), 1)
		u.sees("piped", "echo ok", "ok\n")
		u.image("export", "from-file", "/dev/null")
		u.image("prune", "--all")
	}
	testbed.WriteFile(t, u.dir+"/site.tar", string(testbed.Layer(t, `manifest.json text={"name":"site"}`)), 0o644)
	u.image("import", "site.tar", "site")
}

func TestImportRefusals(t *testing.T) {
	u := newUser(t)
	write := func(name string, content []byte) { testbed.WriteFile(t, u.dir+"/"+name, string(content), 0o644) }
	layer := testbed.Layer(t, "a text=genuine")
	archive := testbed.ReadFile(t, testbed.SavedImage(t, "{}", layer))
	write("altered", []byte(strings.Replace(archive, "genuine", "altered", 1)))
	write("escape", testbed.Layer(t, "a", "../../../../../../../escaped"))
	write("text", []byte("hello\n"))
	write("empty", nil)
	write("large", testbed.Layer(t, "etc/zeros text="+strings.Repeat("0", 2<<20)))
	u.shell("head -c 100000 large > cut; gzip -k large; head -c 1000 large.gz > cut.gz; truncate -s 1G hole; tar -cSf sparse hole")

	u.refused("import altered app", "layer 0/layer.tar", "wrong digest", fmt.Sprintf("%x", sha256.Sum256(layer)))
	u.refused("import escape app", `"../../../../../../../escaped"`, "outside the root")
	u.refused("import text app", "text", "not a tar")
	u.refused("import empty app", "empty")
	u.refused("import cut app", "etc/zeros", "unexpected EOF")
	u.refused("import cut.gz app", "unexpected EOF")
	u.refused("import missing app", "missing", "no such file")
	u.refused("import . app", "--rootfs")
	u.refused("import large App", "lower-case")
	u.refused("import large", "usage")
	u.env = append(u.env, "LOCKRUN_MAX_LAYER_SIZE=1M")
	u.refused("import large.gz app", "etc/zeros", "size limit of 1MiB", "LOCKRUN_MAX_LAYER_SIZE")
	u.refused("import sparse app", "hole", "size limit of 1MiB")
	u.wantEmpty()

	write("genuine", []byte(archive))
	u.image("import", "genuine", "app")
	u.refused("import altered other", "wrong digest")

	write("kept", []byte("kept"))
	u.refused("export missing kept", "missing", "no such image")
	equal(t, "the file", u.shell("cat kept; ls -A | grep -c export || true"), "kept0\n")
}

func TestDebian(t *testing.T) {
	cache, _ := os.UserCacheDir()
	archive, err := os.Open(cache + "/lockrun-test/debian.tar")
	if err != nil || testing.Short() {
		t.Skip("needs the image that test/images/debian builds")
	}
	t.Cleanup(func() { archive.Close() })
	u := newUser(t)
	u.becomeNobody("nobody:300000:65536\n")
	cmd := u.lockrun("image", "import", "-", "debian")
	cmd.Stdin = archive
	u.succeeded(testbed.Run(t, cmd))
	u.sees("debian", `python3 -c 'print(1)'; stat -c '%U:%G %a' /etc/shadow /usr/bin/passwd; getcap /bin/ping
		dpkg --purge iputils-ping > /dev/null && ! test -e /bin/ping`,
		"1\nroot:shadow 640\nroot:root 4755\n/bin/ping cap_net_raw=ep\n")
	u.sees("debian", "ls /bin/ping", "/bin/ping\n")
	u.image("rm", "debian")
	u.wantEmpty()
}

// docker save names the configuration's file by its digest.
func TestImportChecksTheConfigurationsDigest(t *testing.T) {
	u := newUser(t)
	u.shell("mkdir saved; cd saved; tar -xf " + testbed.SavedImage(t, `{"User":"genuine"}`, testbed.Layer(t, "a")) + `
		name=$(sha256sum config.json | cut -c-64).json
		mv config.json $name; sed -i s/config.json/$name/ manifest.json; tar -cf ../genuine *
		sed -i s/genuine/altered/ $name; tar -cf ../altered *`)
	u.refused("import altered app", "configuration", "wrong digest")
	u.image("import", "genuine", "app")
}
