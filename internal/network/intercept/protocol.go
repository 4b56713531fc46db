package intercept

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/network/rule"
)

// Protocol is what a client speaks, as far as its first bytes tell.
type Protocol int

// The protocols.
const (
	Undecided Protocol = iota
	TLS
	PlainHTTP
	Other
)

const tlsHandshakeRecord = 0x16

var commonMethods = []string{"GET", "HEAD", "POST", "PUT", "DELETE", "PATCH", "OPTIONS", "TRACE", "CONNECT", "PRI"}

// Recognize tells the protocol from what a client has sent so far. It only chooses who serves the connection.
func Recognize(start []byte) Protocol {
	if len(start) > 0 && start[0] == tlsHandshakeRecord {
		return TLS
	}
	text := strings.TrimLeft(string(start), "\r\n\t ")
	method, target, hasSpace := strings.Cut(strings.ReplaceAll(text, "\t", " "), " ")
	isCommon := slices.Contains(commonMethods, strings.ToUpper(method))
	switch {
	case hasSpace && (isCommon || rule.IsMethod(method) && strings.HasPrefix(target, "/")):
		return PlainHTTP
	case !hasSpace && slices.ContainsFunc(commonMethods, func(common string) bool { return strings.HasPrefix(common, method) }):
		return Undecided
	}
	return Other
}

// IsHTTP2Greeting reports whether a server that speaks first has sent a SETTINGS frame.
func IsHTTP2Greeting(start []byte) bool {
	const typeFlagsAndStream = "\x04\x00\x00\x00\x00\x00"
	return len(start) > 3 && start[0] == 0 && bytes.HasPrefix(start[3:], []byte(typeFlagsAndStream))
}

// ServerName returns the canonical name in a TLS client's first bytes, or "". isWhole is false if more must be read.
func ServerName(start []byte) (name string, isWhole bool) {
	err := tls.Server(recorded{Reader: bytes.NewReader(start)}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = rule.Canonical(hello.ServerName)
			return nil, errors.ErrUnsupported
		},
	}).Handshake()
	return name, !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF)
}

// recorded is a connection that plays back what a client has sent, and discards the answer.
type recorded struct {
	net.Conn
	io.Reader
}

func (r recorded) Read(buffer []byte) (int, error) { return r.Reader.Read(buffer) }

func (recorded) Write(data []byte) (int, error) { return len(data), nil }
