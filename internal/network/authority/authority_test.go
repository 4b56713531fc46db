package authority

import (
	"crypto/x509"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/internal/network/rule"
)

func TestAuthorityIsLimitedToItsHosts(t *testing.T) {
	for _, c := range []struct{ hosts, trusted, distrusted string }{
		{"a.org *.b.org", "a.org x.b.org", "c.org aa.org 192.0.2.1 ::1"},
		{"192.0.2.1", "192.0.2.1", "a.org 192.0.2.2 ::1"},
		{"localhost", "localhost 127.0.0.1 ::1", "a.org 127.0.0.2"},
	} {
		var hosts []rule.Rule
		for text := range strings.FieldsSeq(c.hosts) {
			host, _ := rule.ParseRule(text)
			hosts = append(hosts, host)
		}
		a, err := New(hosts)
		if err != nil {
			t.Fatal(err)
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(a.PEM())
		for want, names := range map[bool]string{true: c.trusted, false: c.distrusted} {
			for name := range strings.FieldsSeq(names) {
				issued, err := a.Issue(name)
				if err != nil {
					t.Fatal(err)
				}
				leaf, err := x509.ParseCertificate(issued.Certificate[0])
				if err == nil {
					_, err = leaf.Verify(x509.VerifyOptions{DNSName: name, Roots: roots})
				}
				if (err == nil) != want {
					t.Errorf("the authority for %q on %s: %v", c.hosts, name, err)
				}
			}
		}
	}
}
