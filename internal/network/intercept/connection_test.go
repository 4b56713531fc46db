package intercept

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/lockrun/lockrun/internal/network/netlog"
	"github.com/lockrun/lockrun/internal/network/rule"
	"github.com/lockrun/lockrun/internal/network/secret"
)

// slowBody gives trailers their values just when a transport stops waiting for the body of a GET, and reads their names.
type slowBody struct{ trailer http.Header }

func (b slowBody) Read([]byte) (int, error) {
	time.Sleep(200 * time.Millisecond)
	for name := range b.trailer {
		b.trailer.Set(name, "late")
	}
	return 0, io.EOF
}

func TestLateTrailersOfAGet(t *testing.T) {
	const count = 250 // an HTTP/1.1 host takes 4 KiB of them
	host := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, len(r.Trailer), " ", r.Trailer.Get("T1"))
	}))
	defer host.Close()
	address := netip.MustParseAddrPort(host.Listener.Addr().String())
	i, err := New(Config{Rules: []string{"GET 127.0.0.1/"}, Secrets: func() (secret.Set, error) { return nil, nil }}, Reports{Log: &netlog.Log{}})
	if err != nil {
		t.Fatal(err)
	}
	own, _ := i.Authority()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(own.PEM())
	roots.AddCert(host.Certificate())
	i.roots = func() *x509.CertPool { return roots }
	// The client has HTTP/2, and the host does not.
	transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{RootCAs: roots}, DialContext: func(context.Context, string, string) (net.Conn, error) {
		client, served := net.Pipe()
		go i.Serve(t.Context(), Connection{
			Scope: i.ScopeOf(rule.Destination{Addr: address.Addr(), Port: address.Port()}), Client: served, IsTLS: true,
			Dial: func(context.Context) (net.Conn, func(), error) {
				conn, err := net.Dial("tcp", address.String())
				return conn, func() {}, err
			},
		})
		return client, nil
	}}
	trailer := http.Header{}
	for n := range count {
		trailer[fmt.Sprint("T", n)] = nil
	}
	request, _ := http.NewRequest(http.MethodGet, host.URL, slowBody{trailer})
	request.Trailer = trailer
	response, err := transport.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	if body, _ := io.ReadAll(response.Body); string(body) != fmt.Sprint(count, " late") {
		t.Errorf("got %q", body)
	}
}

func TestBudget(t *testing.T) {
	b := budget{requests: make(chan struct{}, maxRequests)}
	large := &http.Request{RequestURI: strings.Repeat("q", maxHeaderBytes)}
	var releases []func()
	for release, isAdmitted := b.admit(t.Context(), large); isAdmitted; release, isAdmitted = b.admit(t.Context(), large) {
		releases = append(releases, release)
	}
	if len(releases) == 0 || len(releases) > maxAllHeaderBytes/maxHeaderBytes {
		t.Fatalf("it admitted %d large requests", len(releases))
	}
	releases[0]()
	if _, isAdmitted := b.admit(t.Context(), large); !isAdmitted {
		t.Error("a request that ended left no room")
	}
	for n := range maxWideWindows + 1 {
		if got := b.window(t.Context()); (got == wideWindow) != (n < maxWideWindows) {
			t.Errorf("connection %d has a window of %d", n, got)
		}
	}
}
