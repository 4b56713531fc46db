// Package authority is the certificate authority of one sandbox, and the stores in which clients and the gate find
// whom to trust. The authority's key is never encoded, so it exists only in this process's memory.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lockrun/lockrun/internal/network/rule"
)

const (
	// A box can run for years, and its clients read the authority only once.
	lifetime  = 10 * 365 * 24 * time.Hour
	clockSkew = 24 * time.Hour
	maxCached = 256
)

// Authority signs certificates for the hosts whose requests the gate reads.
type Authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey

	mutex  sync.Mutex
	issued map[string]*tls.Certificate
}

// New makes an authority that a client accepts for these hosts and their subdomains, and for no others.
func New(hosts []rule.Rule) (*Authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"lockrun"}, CommonName: "lockrun sandbox " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-clockSkew), NotAfter: time.Now().Add(lifetime),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	constrain(template, hosts)
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(encoded)
	return &Authority{certificate: certificate, key: key, issued: map[string]*tls.Certificate{}}, err
}

// constrain sets name constraints. A kind of name that has none would be unlimited.
func constrain(template *x509.Certificate, hosts []rule.Rule) {
	template.PermittedDNSDomainsCritical = true
	for _, host := range hosts {
		if host.Name != "" && !slices.Contains(template.PermittedDNSDomains, host.Name) {
			template.PermittedDNSDomains = append(template.PermittedDNSDomains, host.Name)
		}
		for _, entry := range host.Entries() {
			if entry.Range.IsValid() {
				template.PermittedIPRanges = append(template.PermittedIPRanges, network(entry.Range))
			}
		}
	}
	if template.PermittedDNSDomains == nil {
		template.PermittedDNSDomains = []string{"invalid"}
	}
	if template.PermittedIPRanges == nil {
		template.ExcludedIPRanges = []*net.IPNet{network(netip.MustParsePrefix("0.0.0.0/0")), network(netip.MustParsePrefix("::/0"))}
	}
}

func network(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

// Certificate returns the authority's own, in DER.
func (a *Authority) Certificate() []byte { return a.certificate.Raw }

// Issue returns a server's certificate for a name or an address.
func (a *Authority) Issue(host string) (*tls.Certificate, error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if issued := a.issued[host]; issued != nil {
		return issued, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// It has no common name, which OpenSSL would check against the constraints on names even for an address.
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"lockrun"}},
		NotBefore: a.certificate.NotBefore, NotAfter: a.certificate.NotAfter, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if address := net.ParseIP(host); address != nil {
		template.IPAddresses = []net.IP{address}
	} else {
		template.DNSNames = []string{host}
	}
	encoded, err := x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	if len(a.issued) == maxCached {
		clear(a.issued)
	}
	a.issued[host] = &tls.Certificate{Certificate: [][]byte{encoded}, PrivateKey: key}
	return a.issued[host], nil
}
