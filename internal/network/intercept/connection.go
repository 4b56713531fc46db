package intercept

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/netlog"
	"github.com/lockrun/lockrun/internal/network/rule"
)

const (
	handshakeLimit = 30 * time.Second
	// idleLimit is how long a connection to the host is kept without a request.
	idleLimit = 90 * time.Second
)

// Connection is one that the sandbox has made.
type Connection struct {
	Scope  Scope
	Client net.Conn
	IsTLS  bool
	// Dial connects to the destination, outside the sandbox. release is called once that connection is closed.
	Dial func(context.Context) (conn net.Conn, release func(), err error)
	// StaysOnHost is set if Dial reaches the host's loopback, so that a secret needs no TLS.
	StaysOnHost bool
	// LeadsBack reports whether it reaches a port that the sandbox has published, which must get no secret.
	LeadsBack func() bool
	// SandboxGone is closed once no client is left.
	SandboxGone <-chan struct{}
	// BeforeSecret is called before each request that has a secret's value.
	BeforeSecret func()
}

// session is the state of a connection that is being served.
type session struct {
	*Interceptor
	Connection
	// alive ends when the connection is cut.
	alive context.Context
	// http1 and http2 carry the requests that the client makes in that version.
	http1 *http.Transport
	http2 func() *http.Transport
	// handling is read-locked by each request.
	handling sync.RWMutex
}

// Serve answers a connection's requests until the client closes it or ctx ends, and then closes it.
func (i *Interceptor) Serve(ctx context.Context, c Connection) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &session{Interceptor: i, Connection: c, alive: ctx}
	s.http1, s.http2 = s.newTransport(false), sync.OnceValue(func() *http.Transport { return s.newTransport(true) })

	listener := &singleListener{closed: make(chan struct{})}
	client := &watchedConn{Conn: c.Client, onClose: sync.OnceFunc(func() { close(listener.closed) })}
	context.AfterFunc(ctx, func() { _ = client.Close() })
	listener.conn = newBatchingConn(client)
	if c.IsTLS {
		go i.roots() // they are parsed while the client shakes hands
		listener.conn = tls.Server(listener.conn, &tls.Config{
			GetCertificate: s.certificateFor, NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
		})
	}
	server := &http.Server{
		Handler: s, MaxHeaderBytes: maxHeaderBytes, DisableGeneralOptionsHandler: true, Protocols: &http.Protocols{},
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: maxFrameSize, MaxReceiveBufferPerConnection: clientWindow, MaxReceiveBufferPerStream: clientWindow},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	_ = server.Serve(listener) // it fails once the connection is closed
	cancel()
	s.handling.Lock() // so that the log has every request
	defer s.handling.Unlock()
}

func (s *session) certificateFor(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	to, name := s.Scope.to, rule.Canonical(hello.ServerName)
	if name == "" {
		name = to.Host()
	} else if !s.Scope.isNamed(name) {
		refusal := event.RefusedOtherServerName(to.String(), name)
		s.reports.Refuse(refusal)
		s.reports.Log.Add(to, netlog.Entry{Type: netlog.Request, Reason: refusal.Reason})
		return nil, errors.New(refusal.Reason)
	}
	authority, err := s.Authority()
	if err != nil {
		return nil, err
	}
	return authority.Issue(name)
}

// newTransport returns one for this connection alone, so that no request can leave by another's way.
func (s *session) newTransport(isHTTP2 bool) *http.Transport {
	transport := &http.Transport{
		DisableCompression: true, ExpectContinueTimeout: time.Second, IdleConnTimeout: idleLimit, MaxIdleConnsPerHost: maxStreams,
		MaxResponseHeaderBytes: 8 * maxHeaderBytes, Protocols: &http.Protocols{}, HTTP2: &http.HTTP2Config{MaxReadFrameSize: maxFrameSize},
	}
	// Over TLS the host chooses the version. Without TLS, a client uses HTTP/2 only if it knows that the host does.
	offered := []string{"http/1.1"}
	if isHTTP2 {
		offered = []string{"h2", "http/1.1"}
		window := s.budget.window(s.alive) // a stream that is not read must leave some for the others
		transport.HTTP2.MaxReceiveBufferPerConnection, transport.HTTP2.MaxReceiveBufferPerStream = window, max(window/3, narrowWindow/2)
	}
	transport.Protocols.SetHTTP1(s.IsTLS || !isHTTP2)
	transport.Protocols.SetHTTP2(s.IsTLS && isHTTP2)
	transport.Protocols.SetUnencryptedHTTP2(!s.IsTLS && isHTTP2)
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return s.dial() }
	transport.DialTLSContext = func(_ context.Context, _, address string) (net.Conn, error) {
		host, _, _ := net.SplitHostPort(address)
		return s.dialTLS(&tls.Config{ServerName: host, RootCAs: s.roots(), NextProtos: offered})
	}
	return transport
}

// dialError is a failure from before any request was sent. Unlike later ones, it cannot quote a secret.
type dialError struct{ error }

func (s *session) dial() (net.Conn, error) {
	conn, release, err := s.Dial(s.alive)
	if err != nil {
		return nil, dialError{err}
	}
	release = sync.OnceFunc(release)
	stop := context.AfterFunc(s.alive, func() {
		_ = conn.Close()
		release()
	})
	return newBatchingConn(&watchedConn{Conn: conn, onClose: func() {
		stop()
		release()
	}}), nil
}

func (s *session) dialTLS(config *tls.Config) (net.Conn, error) {
	conn, err := s.dial()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(s.alive, handshakeLimit)
	defer cancel()
	secured := tls.Client(conn, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, dialError{err}
	}
	return secured, nil
}

// singleListener gives an [http.Server] one connection, and fails once that is closed.
type singleListener struct {
	conn     net.Conn
	accepted bool
	closed   chan struct{}
}

func (l *singleListener) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.conn, nil
	}
	<-l.closed
	return nil, net.ErrClosed
}

func (l *singleListener) Close() error { return nil }

func (l *singleListener) Addr() net.Addr { return l.conn.LocalAddr() }

// watchedConn says when it has been closed.
type watchedConn struct {
	net.Conn
	onClose func()
}

func (c *watchedConn) Close() error {
	defer c.onClose()
	return c.Conn.Close()
}
