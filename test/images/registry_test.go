package images

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

const account = "ada:secret"

// registry is a docker-registry on loopback.
type registry struct {
	*user
	host, storage string
}

func startRegistry(t *testing.T, withPassword bool) *registry {
	t.Helper()
	r := &registry{user: anotherUser(t)}
	r.storage = r.dir + "/storage"
	config := fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %s}}\nhttp: {addr: '127.0.0.1:0'}\n", r.storage)
	if withPassword {
		r.shell("htpasswd -Bbc -C 4 passwords " + strings.Replace(account, ":", " ", 1))
		config += "auth: {htpasswd: {realm: tests, path: passwords}}\n"
	}
	cmd := r.program("docker-registry", "serve", testbed.WriteFile(t, r.dir+"/config.yml", config, 0o644))
	log, err := os.Create(r.dir + "/log")
	testbed.Must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	process := testbed.Start(t, cmd)
	testbed.WaitFor(t, "the registry", func() bool {
		text := testbed.ReadFile(t, log.Name())
		if process.Exited() {
			t.Fatal(text)
		}
		r.host = regexp.MustCompile(`127\.0\.0\.1:[1-9]\d*`).FindString(text)
		return r.host != ""
	})
	return r
}

// push copies an archive there with skopeo, and returns the image's full name.
func (r *registry) push(archive, name string, options ...string) string {
	r.t.Helper()
	r.copy("docker-archive:"+archive, name, options...)
	return r.host + "/" + name
}

func (r *registry) copy(from, name string, options ...string) {
	r.t.Helper()
	r.shell(fmt.Sprintf("skopeo --insecure-policy copy -q --dest-tls-verify=false --dest-creds %s %s %s docker://%s/%s",
		account, strings.Join(options, " "), from, r.host, name))
}

func (r *registry) rawManifest(name string) string {
	return r.shell("skopeo inspect --raw --tls-verify=false docker://" + r.host + "/" + name)
}

func (r *registry) layerDigests(name string) (digests []string) {
	for _, layer := range decode[struct{ Layers []struct{ Digest string } }](r.t, r.rawManifest(name)).Layers {
		digests = append(digests, layer.Digest)
	}
	return digests
}

func (r *registry) blobFile(digest string) string {
	hex := strings.TrimPrefix(digest, "sha256:")
	return r.storage + "/docker/registry/v2/blobs/sha256/" + hex[:2] + "/" + hex + "/data"
}

// meddler intercepts each request to the registry, and reports whether it has answered it. pass is the real registry.
type meddler func(w http.ResponseWriter, request *http.Request, pass http.Handler) bool

func (r *registry) handler(meddle meddler) http.Handler {
	pass := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.host})
	pass.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if !meddle(w, request, pass) {
			pass.ServeHTTP(w, request)
		}
	})
}

// behind puts a meddler in front of the registry, and returns its host.
func (r *registry) behind(meddle meddler) string {
	server := httptest.NewServer(r.handler(meddle))
	r.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// sendHalf answers with the start of a blob, and leaves the connection open.
func sendHalf(w http.ResponseWriter, request *http.Request, pass http.Handler) {
	whole := httptest.NewRecorder()
	pass.ServeHTTP(whole, request)
	w.Header().Set("Content-Length", fmt.Sprint(whole.Body.Len()))
	w.WriteHeader(whole.Code)
	_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()/2])
	_ = http.NewResponseController(w).Flush()
}
