package gate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/network/rule"
)

const maxProxyReply = 16 << 10

// proxies is what the caller's environment says of HTTP proxies.
type proxies struct {
	// plain is for port 80, and secure for every other. Either may be nil.
	plain, secure *proxy
	// direct is NO_PROXY.
	direct rule.List
}

type proxy struct {
	// variable names it in messages, which must not show its credentials.
	variable, value string
}

// proxyError is a failure of the proxy, or of the way to it.
type proxyError struct{ error }

func (e proxyError) Unwrap() error { return e.error }

func readProxies(getenv func(string) string) (p proxies) {
	first := func(names ...string) *proxy {
		for _, name := range names {
			for _, variable := range []string{name, strings.ToUpper(name)} {
				if value := getenv(variable); value != "" {
					return &proxy{variable, value}
				}
			}
		}
		return nil
	}
	p.plain, p.secure = first("http_proxy", "all_proxy", "https_proxy"), first("https_proxy", "all_proxy", "http_proxy")
	for _, entry := range strings.FieldsFunc(cmp.Or(getenv("no_proxy"), getenv("NO_PROXY")), func(r rune) bool { return r == ',' || r == ' ' }) {
		if entry == "*" {
			return proxies{}
		}
		// As for curl, a name covers itself and those under it. An entry that cannot be read covers nothing.
		if rule, err := rule.ParseRule(strings.TrimPrefix(entry, ".")); err == nil {
			under := rule
			rule.Beneath, under.Beneath = false, rule.Name != ""
			p.direct = append(p.direct, rule, under)
		}
	}
	return p
}

// serving returns the proxy for a destination, or nil.
func (p proxies) serving(to rule.Destination) *proxy {
	switch {
	case to.Addr.IsLoopback(), p.direct.Allows(to):
		return nil
	case to.Port == 80:
		return p.plain
	}
	return p.secure
}

// mayServe reports whether a name goes through a proxy on some port.
func (p proxies) mayServe(name string) bool { return p.serving(rule.Destination{Name: name}) != nil }

// request returns the proxy's address, and what to ask of it.
func (p *proxy) request(to rule.Destination) (address, request string, err error) {
	text := p.value
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "http" || parsed.Hostname() == "" {
		return "", "", errors.New("it is not an http:// URL, the one kind that lockrun can use")
	}
	request = "CONNECT " + to.String() + " HTTP/1.1\r\nHost: " + to.String() + "\r\n"
	if user := parsed.User; user != nil {
		password, _ := user.Password()
		request += "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)) + "\r\n"
	}
	return net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), "80")), request + "\r\n", nil
}

// tunnel has the proxy connect to a destination. Nothing that the proxy says reaches the sandbox.
func (p *proxy) tunnel(ctx context.Context, to rule.Destination) (_ stream, err error) {
	defer func() {
		if err != nil {
			err = proxyError{fmt.Errorf("the proxy in %s: %w", p.variable, err)}
		}
	}()
	address, request, err := p.request(to)
	if err != nil {
		return nil, err
	}
	conn, err := (&net.Dialer{Resolver: &net.Resolver{PreferGo: true}}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	if _, err = io.WriteString(conn, request); err == nil {
		err = readProxyReply(conn)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// readProxyReply reads a byte at a time, since what follows the header is the server's.
func readProxyReply(from io.Reader) error {
	var header []byte
	for next := make([]byte, 1); !bytes.HasSuffix(header, []byte("\n\r\n")) && !bytes.HasSuffix(header, []byte("\n\n")); header = append(header, next[0]) {
		if len(header) == maxProxyReply {
			return fmt.Errorf("its reply is longer than %d bytes", maxProxyReply)
		}
		if _, err := io.ReadFull(from, next); err != nil {
			return fmt.Errorf("read its reply: %w", err)
		}
	}
	status, _, _ := strings.Cut(string(header), "\n")
	if words := strings.Fields(status); len(words) < 2 || !strings.HasPrefix(words[0], "HTTP/1.") || len(words[1]) != 3 || words[1][0] != '2' {
		return fmt.Errorf("it answered %+.100q", strings.TrimSpace(status))
	}
	return nil
}
