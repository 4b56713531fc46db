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

var errPlainHTTP = errors.New("plain HTTP is only for a registry on loopback")

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

// checkedTransport checks every request, including those for tokens and those after a redirect.
type checkedTransport struct {
	registry string
	// onFailure sees each answer with an error status. The login's own errors leave the headers out.
	onFailure func(http.Header)
	inner     http.RoundTripper
}

func newTransport(registry string, onFailure func(http.Header)) http.RoundTripper {
	dialer := &net.Dialer{Timeout: 30 * time.Second}
	return checkedTransport{registry, onFailure, &http.Transport{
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

func (g checkedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	host := request.URL.Host
	address, _ := netip.ParseAddr(request.URL.Hostname())
	switch local := isLoopback(g.registry); {
	case request.URL.Scheme != "https" && (!local || !isLoopback(host)):
		return nil, permanentError{fmt.Errorf("%.200s: %w", host, errPlainHTTP)}
	case host == g.registry:
	case isLoopback(host) && !local, address.Unmap().IsLinkLocalUnicast(), address.Unmap().IsUnspecified():
		return nil, permanentError{fmt.Errorf("%s sent lockrun on to %.200s, an address of this host or its link", g.registry, host)}
	}
	response, err := g.inner.RoundTrip(request)
	if err == nil && response.StatusCode >= http.StatusBadRequest {
		g.onFailure(response.Header)
	}
	return response, err
}

type impatient struct{ net.Conn }

func (c impatient) Read(buffer []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(stallLimit))
	return c.Conn.Read(buffer)
}

// Write renews the deadline, so that the time for which a connection was idle does not count.
func (c impatient) Write(buffer []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallLimit))
	return c.Conn.Write(buffer)
}
