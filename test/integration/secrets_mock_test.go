package integration

import (
	"cmp"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/lockrun/lockrun/test/testbed"
)

const (
	apiKey = "sk-test-5b1e7c9d3a8f2e6b4c0d7a1f"
	// The test binary plays the API or a Go client if its first argument is one of these.
	asAPI, asGoClient = "play-api", "play-go-client"
)

func init() {
	var err error
	switch {
	case len(os.Args) == 3 && os.Args[1] == asAPI:
		err = serveAPI(os.Args[2])
	case len(os.Args) == 3 && os.Args[1] == asGoClient:
		err = fetchWithGo(os.Args[2])
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// newOnlineWithAPI adds a mock API, with TLS on port 443 and without on port 8000. The caller trusts it, and has apiKey in $KEY.
func newOnlineWithAPI(t *testing.T) *online {
	t.Helper()
	n := newOnline(t)
	testbed.Start(t, n.program(append(slices.Clone(n.wrapper), testBinary(t), asAPI, n.served)...)).Await("ready")
	n.setenv("SSL_CERT_FILE", n.served+"/api.pem")
	n.setenv("KEY", apiKey)
	return n
}

func testBinary(t *testing.T) string {
	t.Helper()
	path, err := os.Executable()
	testbed.Must(t, err)
	return path
}

func fetchWithGo(url string) error {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv("KEY"))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	_, err = io.Copy(os.Stdout, response.Body)
	return errors.Join(err, response.Body.Close())
}

func serveAPI(dir string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "mock API"}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
		DNSNames:    []string{"site.test", "other.test", "notwild.test", "*.wild.test", "beyond.test", "localhost"},
		IPAddresses: []net.IP{net.ParseIP("127.0.0.1"), net.ParseIP("203.0.113.10")},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	secure, secureErr := net.Listen("tcp", ":443")
	plain, plainErr := net.Listen("tcp", ":8000")
	events, eventsErr := os.OpenFile(dir+"/events", os.O_WRONLY|os.O_APPEND, 0)
	if err := errors.Join(err, secureErr, plainErr, eventsErr,
		os.WriteFile(dir+"/api.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o644)); err != nil {
		return err
	}
	server := &http.Server{
		Handler: mockAPI{dir, events, make(chan struct{})}, Protocols: &http.Protocols{},
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}, NextProtos: []string{"h2", "http/1.1"}},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	fmt.Println("ready")
	go func() { _ = server.Serve(plain) }()
	return server.ServeTLS(secure, "", "")
}

// mockAPI notes each request and each host that gets apiKey, and gives the credential back in many ways.
type mockAPI struct {
	dir    string
	events io.Writer
	next   chan struct{}
}

func (m mockAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	credential := r.Header.Get("Authorization")
	_, password, _ := r.BasicAuth()
	isKnown := credential == "Bearer "+apiKey || password == apiKey
	fmt.Fprintln(m.events, "request", r.Method, r.Host+r.RequestURI)
	if isKnown {
		fmt.Fprintln(m.events, "key", r.Host)
	}
	flush := func() { _ = http.NewResponseController(w).Flush() }
	switch first, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/"); first {
	case "echo":
		fmt.Fprintln(w, credential)
	case "version":
		fmt.Fprintln(w, r.Proto)
	case "redirect":
		http.Redirect(w, r, "https://"+rest, http.StatusFound)
	case "everywhere":
		w.Header().Set("Link", credential)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("X-"+strings.TrimPrefix(credential, "Bearer "), "in the name")
		fmt.Fprintln(w, "body")
		flush()
		w.Header().Set(http.TrailerPrefix+"X-Trailer", credential)
	case "bytes":
		for _, b := range []byte(credential + "\n") {
			_, _ = w.Write([]byte{b})
			flush()
		}
	case "encoded":
		w.Header().Set("Content-Encoding", strings.TrimPrefix(rest, "raw-"))
		encoder := newEncoder(w, rest)
		fmt.Fprintln(encoder, credential)
		_ = encoder.Close()
	case "ranges":
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(strings.Repeat(".", 100)+credential+strings.Repeat(".", 100)))
	case "events":
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "data: %s\n\n", credential)
		flush()
		<-m.next
		fmt.Fprint(w, "data: last\n\n")
	case "next":
		m.next <- struct{}{}
	case "zeros":
		size, _ := strconv.ParseInt(rest, 10, 64)
		received, _ := io.Copy(io.Discard, r.Body)
		w.Header().Set("X-Received", fmt.Sprint(received))
		for block := make([]byte, 1<<16); size > 0; size -= int64(len(block)) {
			_, _ = w.Write(block)
		}
	case "reflect":
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
		_, _ = w.Write(body)
		flush()
		fmt.Fprint(m.events, "trailer ", r.Trailer.Get("Sum"), "\n")
		if rest == "wait" {
			<-m.next
		}
	case "slow":
		time.Sleep(1200 * time.Millisecond)
		fmt.Fprintln(w, "late")
	case "raw", "socket":
		serveHijacked(w, cmp.Or(rest, first), credential, m.events)
	case "repo":
		if !isKnown {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.ServeFile(w, r, m.dir+r.URL.Path)
	default:
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintln(w, "known:", isKnown, "in body:", strings.Contains(string(body)+r.RequestURI, apiKey))
	}
}

func newEncoder(w io.Writer, encoding string) (encoder io.WriteCloser) {
	switch encoding {
	case "deflate":
		encoder = zlib.NewWriter(w)
	case "raw-deflate":
		encoder, _ = flate.NewWriter(w, flate.DefaultCompression)
	case "zstd":
		encoder, _ = zstd.NewWriter(w)
	default:
		encoder = gzip.NewWriter(w)
	}
	return encoder
}

func serveHijacked(w http.ResponseWriter, kind, credential string, events io.Writer) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	switch half := len(credential) / 2; kind {
	case "status":
		fmt.Fprintf(conn, "HTTP/1.1 200 %s\r\nContent-Length: 0\r\n\r\n", credential)
	case "malformed":
		fmt.Fprintf(conn, "%s\r\n\r\n", credential)
	case "unasked":
		fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n%s", credential)
	case "socket": // one message in two fragments, and then it answers each short frame with the same, unmasked
		fmt.Fprintf(conn, "HTTP/1.1 101 %s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", credential)
		_, _ = conn.Write(slices.Concat([]byte{0x01, byte(half)}, []byte(credential[:half]), []byte{0x80, byte(len(credential) - half)}, []byte(credential[half:])))
		for header := make([]byte, 6); ; {
			if _, err := io.ReadFull(buffered, header); err != nil {
				return
			}
			fmt.Fprintf(events, "frame %x\n", header[0])
			payload, _ := io.ReadAll(io.LimitReader(buffered, int64(header[1]&0x7f)))
			_, _ = conn.Write(append([]byte{header[0], byte(len(payload))}, payload...))
		}
	}
}
