package registry

import (
	"net/http"
	"net/url"
	"testing"
)

// recorder stands where the network would be.
type recorder struct{ reached bool }

func (r *recorder) RoundTrip(*http.Request) (*http.Response, error) {
	r.reached = true
	return nil, http.ErrNotSupported
}

func TestGuard(t *testing.T) {
	for _, test := range []struct {
		registry, url string
		allowed       bool
	}{
		{"127.0.0.1:5000", "http://127.0.0.1:5000/v2/", true},
		{"localhost", "http://[::1]:9000/blob", true},
		{"registry.test", "https://storage.test/blob", true},
		{"registry.test", "http://registry.test/v2/", false},
		{"192.0.2.1:5000", "http://192.0.2.1:5000/v2/", false},
		{"localhost.registry.test", "http://localhost.registry.test/v2/", false},
		{"localhost:5000", "http://storage.test/blob", false},
		{"registry.test", "https://127.0.0.1/blob", false},
		{"registry.test", "https://[fe80::1]/blob", false},
	} {
		target, _ := url.Parse(test.url)
		var network recorder
		if _, err := (checkedTransport{test.registry, func(http.Header) {}, &network}).RoundTrip(&http.Request{URL: target}); network.reached != test.allowed {
			t.Errorf("%s to %s: %v", test.registry, test.url, err)
		}
	}
}
