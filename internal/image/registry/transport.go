package registry

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"time"
)

// stallLimit is how long a connection may be silent.
const stallLimit = time.Minute

var errPlain = errors.New("plain HTTP is only for a registry on loopback")

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

// guard sees every request, those for tokens and after redirects too.
type guard struct {
	registry string
	inner    http.RoundTripper
}

func newTransport(registry string) http.RoundTripper {
	dialer := &net.Dialer{Timeout: 30 * time.Second}
	return guard{registry, &http.Transport{
		Proxy: http.ProxyFromEnvironment, DisableCompression: true, MaxIdleConnsPerHost: 4, TLSHandshakeTimeout: 30 * time.Second,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return impatient{conn}, nil
		},
	}}
}

func (g guard) RoundTrip(request *http.Request) (*http.Response, error) {
	host := request.URL.Host
	address, _ := netip.ParseAddr(request.URL.Hostname())
	switch local := isLoopback(g.registry); {
	case request.URL.Scheme != "https" && (!local || !isLoopback(host)):
		return nil, final{fmt.Errorf("%.200s: %w", host, errPlain)}
	case host == g.registry:
	case isLoopback(host) && !local, address.Unmap().IsLinkLocalUnicast(), address.Unmap().IsUnspecified():
		return nil, final{fmt.Errorf("%s sent lockrun on to %.200s, an address of this host or its link", g.registry, host)}
	}
	return g.inner.RoundTrip(request)
}

type impatient struct{ net.Conn }

func (c impatient) Read(buffer []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(stallLimit))
	return c.Conn.Read(buffer)
}

// Write gives a connection that has been idle its full time again.
func (c impatient) Write(buffer []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallLimit))
	return c.Conn.Write(buffer)
}
