package images

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestPullOnFirstUse(t *testing.T) {
	forEachCaller(t, func(u *user, _ bool) {
		r := startRegistry(u.t, false)
		r.push(saved(u.t, "greeting text=hello"), "app:1")
		var requests atomic.Int32
		name := r.behind(func(http.ResponseWriter, *http.Request, http.Handler) bool { return requests.Add(1) < 0 }) + "/app:1"
		first := u.run("--image", name, "--", "cat", "/greeting")
		if first.Stdout != "hello" || !strings.Contains(first.Stderr, "lockrun: pulling "+name+"\n") || strings.Contains(first.Stderr, "\r") {
			u.t.Error(first)
		}
		requests.Store(0)
		u.sees(name, "cat /greeting", "hello")
		equal(u.t, "requests for a stored image", requests.Load(), 0)
	})
}

func TestPullFormats(t *testing.T) {
	u := newUser(t)
	archive := saved(t, "greeting text=hello")
	for options, mediaType := range map[string]string{
		"--format v2s2": "docker.image.rootfs.diff.tar.gzip", "--format oci": "v1.tar+gzip", "--format oci --dest-compress-format zstd": "v1.tar+zstd",
	} {
		r := startRegistry(t, false)
		name := r.push(archive, "app", options)
		if manifest := r.rawManifest("app"); strings.Count(manifest, mediaType) != 2 {
			t.Fatalf("skopeo %s made %s", options, manifest)
		}
		pulled := decode[summary](t, u.image("pull", "--json", name))
		equal(t, "the digest", pulled.Digest, fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(r.rawManifest("app")))))
		u.sees(name, "cat /greeting", "hello")
		u.image("rm", name)
		u.sees(name+"@"+pulled.Digest, "cat /greeting", "hello")
		u.image("rm", name+"@"+pulled.Digest)
		u.wantEmpty()
	}
}

func TestPullChoosesFromAnIndex(t *testing.T) {
	u, r := newUser(t), startRegistry(t, false)
	var entries []string
	for _, arch := range []string{"s390x", runtime.GOARCH} {
		u.shell(fmt.Sprintf(`skopeo --insecure-policy copy -q docker-archive:%s oci:layout:%s; umoci config --image layout:%[2]s --architecture %[2]s`,
			saved(t, "arch text="+arch), arch))
		r.copy("oci:"+u.dir+"/layout:"+arch, "app:"+arch)
		manifest := r.rawManifest("app:" + arch)
		entries = append(entries, fmt.Sprintf(`{"mediaType":"application/vnd.oci.image.manifest.v1+json","digest":"sha256:%x","size":%d,`+
			`"platform":{"os":"linux","architecture":%q}}`, sha256.Sum256([]byte(manifest)), len(manifest), arch))
	}
	const indexType = "application/vnd.oci.image.index.v1+json"
	index := fmt.Sprintf(`{"schemaVersion":2,"mediaType":%q,"manifests":[%s]}`, indexType, strings.Join(entries, ","))
	request, _ := http.NewRequest(http.MethodPut, "http://"+r.host+"/v2/app/manifests/latest", strings.NewReader(index))
	request.Header.Set("Content-Type", indexType)
	response, err := http.DefaultClient.Do(request)
	testbed.Must(t, err)
	_ = response.Body.Close()
	equal(t, "putting the index", response.StatusCode, http.StatusCreated)

	name := r.host + "/app"
	u.sees(name, "cat /arch", runtime.GOARCH)
	equal(t, "the platform", decode[summary](t, u.image("pull", "--json", "--platform", "linux/s390x", name)).Platform, "linux/s390x")
	if o := u.run("--image", name, "--", "cat", "/arch"); o.Stdout != "s390x" || !strings.Contains(o.Stderr, "is for linux/s390x") {
		t.Errorf("want the other platform's image, and a warning\n%v", o)
	}
	u.refused("pull --platform linux/riscv64 "+name, "no image for linux/riscv64", "linux/s390x")
}

func TestPullSharesLayersAndFollowsATag(t *testing.T) {
	u, r := newUser(t), startRegistry(t, false)
	base := busybox(t)
	var blobs atomic.Int32
	name := r.behind(func(_ http.ResponseWriter, request *http.Request, _ http.Handler) bool {
		return strings.Contains(request.URL.Path, "/blobs/") && blobs.Add(1) < 0
	}) + "/app"
	for _, version := range []string{"1", "2"} {
		r.push(testbed.SavedImage(t, "{}", base, testbed.Layer(t, "version text="+version)), "app")
		u.image("pull", name)
		u.sees(name, "cat /version", version)
	}
	equal(t, "blobs fetched, two configurations among them", blobs.Load(), 5)
	equal(t, "layers", len(u.stored("layers")), 3)
	old := u.list()[0]
	equal(t, "the old image's name", old.Name, "")
	u.sees(old.ID, "cat /version", "1")
	u.image("prune")
	equal(t, "layers after prune", len(u.stored("layers")), 2)
	u.sees(name, "cat /version", "2")
}

func TestPullRefusals(t *testing.T) {
	u, r := newUser(t), startRegistry(t, false)
	name := r.push(testbed.SavedImage(t, "{}", testbed.Layer(t, "a text=genuine")), "app")
	u.refused("pull "+name+":missing", name+":missing", "not found")
	u.refused("pull "+r.host+"/App", "lower-case")

	digest := r.layerDigests("app")[0]
	blob := []byte(testbed.ReadFile(t, r.blobFile(digest)))
	blob[4]++ // gzip's time stamp, so it still unpacks
	testbed.Must(t, os.WriteFile(r.blobFile(digest), blob, 0o644))
	u.refused("pull "+name, "layer "+digest, "wrong digest")

	denied := u.run("image", "pull", r.behind(func(w http.ResponseWriter, request *http.Request, _ http.Handler) bool {
		if strings.Contains(request.URL.Path, "/manifests/") {
			http.Error(w, `{"errors":[{"code":"DENIED","message":"\u001b[2Jno"}]}`, http.StatusForbidden)
		}
		return true
	})+"/app")
	if denied.Code != 125 || strings.Contains(denied.Stderr, "\x1b") || !strings.Contains(denied.Stderr, "[2Jno") {
		t.Errorf("want the registry's words, escaped\n%v", denied)
	}
	substitute := r.behind(func(_ http.ResponseWriter, request *http.Request, _ http.Handler) bool {
		if strings.Contains(request.URL.Path, "/manifests/") {
			request.URL.Path = "/v2/app/manifests/latest"
		}
		return false
	})
	u.refused("pull "+substitute+"/app@"+digest, "manifest "+digest, "wrong digest")

	u.env = append(u.env, "LOCKRUN_MAX_LAYER_SIZE=16")
	u.refused("pull "+name, "layer "+digest, "size limit of 16B")
	u.wantEmpty()
}

func TestPullShowsProgressOnATerminal(t *testing.T) {
	u, r := newUser(t), startRegistry(t, false)
	name := r.push(saved(t, "a"), "app")
	terminal := testbed.NewTerminal(t)
	u.succeeded(terminal.Start(u.lockrun("image", "pull", name)).Wait())
	terminal.Expect("2 of 2 layers unpacked")
	terminal.Expect("\r\x1b[K" + name + ":latest sha256:")
}

func TestPullOption(t *testing.T) {
	u, r := newUser(t), startRegistry(t, false)
	r.push(saved(t, "greeting text=old"), "app:1")
	var requests atomic.Int32
	name := r.behind(func(http.ResponseWriter, *http.Request, http.Handler) bool { return requests.Add(1) < 0 }) + "/app:1"
	for _, args := range []string{"--pull never --image " + name + " -- true", "box create dev --pull never --image " + name} {
		if o := u.run(strings.Fields(args)...); o.Code != 125 || !strings.Contains(o.Stderr, "no such image in the store, and --pull is never") {
			t.Error(o)
		}
	}
	equal(t, "requests under never", requests.Load(), 0)
	u.sees(name, "cat /greeting", "old", "--pull", "missing")
	u.succeeded(u.run("box", "create", "dev", "--pull", "always", "--image", name))
	defer u.run("box", "rm", "-f", "dev")
	r.push(saved(t, "greeting text=new"), "app:1")
	u.sees(name, "cat /greeting", "old", "--pull", "never")
	u.sees(name, "cat /greeting", "new", "--pull", "always")
	requests.Store(0)
	equal(t, "the box's image", u.shell("$LOCKRUN box stop dev; $LOCKRUN box start dev; $LOCKRUN box read dev /greeting"), "old")
	equal(t, "requests for a start", requests.Load(), 0)
}
