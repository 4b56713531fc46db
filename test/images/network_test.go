package images

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

func (u *user) storeLogin(file, host, login string) {
	config := fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, host, base64.StdEncoding.EncodeToString([]byte(login)))
	testbed.WriteFile(u.t, u.dir+"/"+file, config, 0o600)
}

func TestPullWithAPassword(t *testing.T) {
	u, r := newUser(t), startRegistry(t, true)
	pull := "pull " + r.push(testbed.SavedImage(t, "{}", testbed.Layer(t, "a")), "app")
	u.refused(pull, "401", "docker login")

	u.shell("skopeo login --tls-verify=false -u ada -p secret " + r.host)
	u.image(strings.Fields(pull)...)

	u.storeLogin(".docker/config.json", r.host, "ada:wrong")
	u.refused(pull, "401", "credentials")
	u.storeLogin(".docker/config.json", r.host, account)
	u.image(strings.Fields(pull)...)

	testbed.WriteFile(t, u.dir+"/.docker/config.json", fmt.Sprintf(`{"credHelpers":{%q:"vault"}}`, r.host), 0o600)
	u.refused(pull, "docker-credential-vault")
	testbed.WriteFile(t, u.dir+"/bin/docker-credential-vault",
		fmt.Sprintf("#!/bin/sh\n[ \"$1 $(cat)\" = 'get %s' ] && echo '{\"Username\":\"ada\",\"Secret\":\"secret\"}'\n", r.host), 0o755)
	u.image(strings.Fields(pull)...)

	testbed.WriteFile(t, u.dir+"/.docker/config.json", "{", 0o600)
	u.refused(pull, "config.json")
}

// The large registries give out tokens, and send each download on to storage elsewhere.
func TestPullWithTokensAndRedirects(t *testing.T) {
	u, r := newUser(t), startRegistry(t, false)
	r.push(saved(t, "greeting text=hello"), "app")
	var redirected atomic.Int32
	storage := r.behind(func(_ http.ResponseWriter, request *http.Request, _ http.Handler) bool {
		redirected.Add(1)
		equal(t, "what storage is told", request.Header.Get("Authorization"), "")
		return false
	})
	host := r.behind(func(w http.ResponseWriter, request *http.Request, _ http.Handler) bool {
		name, password, _ := request.BasicAuth()
		switch {
		case request.URL.Path == "/token" && name+":"+password == account && request.FormValue("scope") == "repository:app:pull":
			fmt.Fprint(w, `{"token":"granted"}`)
		case request.Header.Get("Authorization") != "Bearer granted":
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+request.Host+`/token",service="tests"`)
			w.WriteHeader(http.StatusUnauthorized)
		case strings.Contains(request.URL.Path, "/blobs/"):
			http.Redirect(w, request, "http://"+storage+request.URL.Path, http.StatusTemporaryRedirect)
		default:
			return false
		}
		return true
	})
	u.refused("pull "+host+"/app", "401")
	u.storeLogin(".docker/config.json", host, account)
	u.sees(host+"/app", "cat /greeting", "hello")
	equal(t, "downloads from storage", redirected.Load(), 3)
}

func TestPullRetries(t *testing.T) {
	u, r := newUser(t), startRegistry(t, false)
	r.push(saved(t, "greeting text=hello"), "app")
	for _, knowsRanges := range []bool{true, false} {
		var tries sync.Map
		var resumed atomic.Int32
		name := r.behind(func(w http.ResponseWriter, request *http.Request, pass http.Handler) bool {
			count, _ := tries.LoadOrStore(request.URL.Path, new(atomic.Int32))
			switch try := count.(*atomic.Int32).Add(1); {
			case try == 1:
				w.WriteHeader(http.StatusServiceUnavailable)
				return true
			case try == 2 && request.URL.Path != "/v2/":
				sendHalf(w, request, pass)
				return true
			case request.Header.Get("Range") != "":
				resumed.Add(1)
			}
			if !knowsRanges {
				request.Header.Del("Range")
			}
			return false
		}) + "/app"
		u.sees(name, "cat /greeting", "hello")
		equal(t, "downloads resumed", resumed.Load(), 3)
		u.image("rm", name)
	}
}

func TestPullWaitsForABusyRegistry(t *testing.T) {
	u, r := newUser(t), startRegistry(t, false)
	r.push(saved(t, "greeting text=hello"), "app")
	var failures atomic.Int32
	outage := u.run("image", "pull", r.behind(func(w http.ResponseWriter, request *http.Request, _ http.Handler) bool {
		down := strings.Contains(request.URL.Path, "/manifests/") && failures.Add(1) <= 5 // the pauses after these take 6 s
		if down {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return down
	})+"/app")
	if outage.Code != 0 || !strings.Contains(outage.Stderr, "answered 503: Service Unavailable; trying again in 3s\n") {
		t.Errorf("want a pull that waits and says so\n%v", outage)
	}

	for _, retryAfter := range []string{"60", time.Now().Add(4 * time.Minute).UTC().Format(http.TimeFormat)} {
		term := testbed.NewTerminal(t)
		term.Start(u.lockrun("image", "pull", r.behind(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) bool {
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(http.StatusTooManyRequests)
			return true
		})+"/app"))
		term.Expect("answered 429: Too Many Requests; trying again in ")
		if pause, err := time.ParseDuration(term.Expect("\r\n")); err != nil || pause < 30*time.Second {
			t.Errorf("Retry-After: %s gave a pause of %v (%v)", retryAfter, pause, err)
		}
	}
}

func TestPullOfAForeignLayer(t *testing.T) {
	u, r := newUser(t), startRegistry(t, false)
	r.push(testbed.SavedImage(t, "{}", testbed.Layer(t, "a")), "app")
	digest, present := r.layerDigests("app")[0], atomic.Bool{}
	manifest := strings.Replace(r.rawManifest("app"), `"`+digest+`"`, `"`+digest+`","urls":["https://layers.test/a"]`, 1)
	name := r.behind(func(w http.ResponseWriter, request *http.Request, _ http.Handler) bool {
		switch {
		case strings.Contains(request.URL.Path, "/manifests/"):
			fmt.Fprint(w, manifest)
		case strings.HasSuffix(request.URL.Path, digest) && !present.Load():
			w.WriteHeader(http.StatusNotFound)
		default:
			return false
		}
		return true
	}) + "/app"
	u.refused("pull "+name, "layer "+digest, "foreign layer", "https://layers.test/a")
	present.Store(true)
	u.image("pull", name)
}

func TestPullGivesUp(t *testing.T) {
	u := newUser(t)
	var retryAfter atomic.Value
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", retryAfter.Load().(string))
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer server.Close()
	retryAfter.Store("0")
	u.refused("pull "+server.Listener.Addr().String()+"/app", "502", "tried 9 times")
	retryAfter.Store("7200")
	u.refused("pull "+server.Listener.Addr().String()+"/app", "502", "asks you to try again in ")

	deaf, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	testbed.Must(t, err)
	defer unix.Close(deaf)
	testbed.Must(t, unix.Bind(deaf, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := unix.Getsockname(deaf)
	testbed.Must(t, err)
	host := fmt.Sprint("127.0.0.1:", bound.(*unix.SockaddrInet4).Port)
	u.refused("pull "+host+"/app", "connect to "+host+": connection refused\n")
	u.wantEmpty()
}

func TestPullOverTLSThroughAProxy(t *testing.T) {
	needRoot(t) // for the network namespace, should the proxy be ignored
	u, r := newUser(t), startRegistry(t, false)
	r.push(saved(t, "greeting text=hello"), "app")
	secure := httptest.NewUnstartedServer(r.handler(func(http.ResponseWriter, *http.Request, http.Handler) bool { return false }))
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	certified := secure.Certificate().DNSNames[0]
	targets := map[string]string{certified + ":443": secure.Listener.Addr().String(), "plain.test:443": r.host}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Method != http.MethodConnect || targets[request.Host] == "" {
			t.Errorf("the proxy was asked to %s %s", request.Method, request.URL)
			return
		}
		far, err := net.Dial("tcp", targets[request.Host])
		if err != nil {
			return
		}
		defer func() { _ = far.Close() }()
		near, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(near, far)
			_ = near.Close()
		}()
		_, _ = io.Copy(far, near)
	}))
	defer proxy.Close()
	u.env = append(u.env, "HTTPS_PROXY="+proxy.URL, "HTTP_PROXY="+proxy.URL)
	u.refused("pull plain.test/app", "plain HTTP is only for a registry on loopback")
	u.refused("pull "+certified+"/app", "certificate", "SSL_CERT_FILE")
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})
	u.env = append(u.env, "SSL_CERT_FILE="+testbed.WriteFile(t, u.dir+"/authority.pem", string(authority), 0o644))
	u.sees(certified+"/app", "cat /greeting", "hello")
}
