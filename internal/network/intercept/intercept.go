// Package intercept is the gate's HTTP layer. It serves the connections to hosts that have a secret or a rule:
// it ends their TLS, judges each request, puts the secrets in, and takes them out of the response again.
//
// Start reading at [Interceptor.Serve], and then at request.go. docs/secrets.md has the design.
package intercept

import (
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"slices"
	"sync"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/authority"
	"github.com/lockrun/lockrun/internal/network/netlog"
	"github.com/lockrun/lockrun/internal/network/rule"
	"github.com/lockrun/lockrun/internal/network/secret"
	"github.com/lockrun/lockrun/internal/sys/background"
)

// Config is what a policy asks of HTTP.
type Config struct {
	// Bindings and Rules hold the values of --secret and --allow-http.
	Bindings, Rules []string
	// Secrets returns each variable that Bindings names.
	Secrets func() (secret.Set, error)
	// CallersAuthorities are the files and directories of certificates that the caller trusts besides the system's.
	CallersAuthorities []string
}

// Reports is where an [Interceptor] says what happens.
type Reports struct {
	Refuse func(event.Refusal)
	Fail   event.Sink
	Log    *netlog.Log
}

// Interceptor is the HTTP layer of one sandbox. Any goroutine may call its methods.
type Interceptor struct {
	// Authority waits for the sandbox's authority, which is made in the background.
	Authority func() (*authority.Authority, error)

	bindings []rule.Binding
	rules    []rule.HTTPRule
	secrets  secret.Set
	roots    func() *x509.CertPool
	reports  Reports
	basic    basicCredentials
	buffers  bufferPool
	budget   budget
}

// IsEmpty reports whether the config has neither a secret nor a rule.
func (c Config) IsEmpty() bool { return len(c.Bindings)+len(c.Rules) == 0 }

// New returns an interceptor. With an empty config, it has no authority and serves only plain HTTP.
func New(config Config, reports Reports) (_ *Interceptor, err error) {
	log.SetOutput(io.Discard) // net/http logs what a host sends out of turn, which can be a secret
	i := &Interceptor{reports: reports, budget: budget{requests: make(chan struct{}, maxRequests)}}
	if config.IsEmpty() {
		i.Authority = func() (*authority.Authority, error) { return nil, nil }
		return i, nil
	}
	if i.secrets, err = config.Secrets(); err != nil {
		return nil, err
	}
	for _, text := range config.Bindings {
		binding, err := rule.ParseBinding(text)
		if err != nil {
			return nil, fmt.Errorf("--secret %q: %w", text, err)
		}
		i.bindings = append(i.bindings, binding)
	}
	for _, text := range config.Rules {
		parsed, err := rule.ParseHTTPRule(text)
		if err != nil {
			return nil, fmt.Errorf("--allow-http %q: %w", text, err)
		}
		i.rules = append(i.rules, parsed)
	}
	i.Authority = background.Start(func() (*authority.Authority, error) { return authority.New(i.Hosts()) })
	i.roots = authority.CallersRoots(config.CallersAuthorities)
	return i, nil
}

// Hosts returns those that have a secret or a rule.
func (i *Interceptor) Hosts() []rule.Rule { return append(i.RuledHosts(), i.SecretHosts()...) }

// SecretHosts returns those that have a secret.
func (i *Interceptor) SecretHosts() (hosts []rule.Rule) {
	for _, binding := range i.bindings {
		hosts = append(hosts, binding.Host)
	}
	return hosts
}

// RuledHosts returns those that have a rule.
func (i *Interceptor) RuledHosts() (hosts []rule.Rule) {
	for _, r := range i.rules {
		if !slices.Contains(hosts, r.Host) {
			hosts = append(hosts, r.Host)
		}
	}
	return hosts
}

// Scope is the secrets and rules of one destination.
type Scope struct {
	to      rule.Destination
	secrets secret.Set
	rules   []rule.HTTPRule
	// isLocalhost is set if one of them was given for that name, which reaches the gate as an address.
	isLocalhost bool
	// namesPort is set if one of them was given for this port alone.
	namesPort bool
	// MayName, if set, reports whether requests may name a host other than the destination. That must have no secret.
	MayName func(host string) bool
}

// ScopeOf returns what applies to a destination.
func (i *Interceptor) ScopeOf(to rule.Destination) Scope {
	scope := Scope{to: to}
	covers := func(host rule.Rule) bool {
		scope.isLocalhost = scope.isLocalhost || host.IsLocalhost() && host.Covers(to)
		scope.namesPort = scope.namesPort || host.Port != 0 && host.Covers(to)
		return host.Covers(to)
	}
	for _, s := range i.secrets {
		if slices.ContainsFunc(i.bindings, func(b rule.Binding) bool { return b.Variable == s.Name && covers(b.Host) }) {
			scope.secrets = append(scope.secrets, s)
		}
	}
	for _, r := range i.rules {
		if covers(r.Host) {
			scope.rules = append(scope.rules, r)
		}
	}
	return scope
}

// HasRules reports whether the destination takes nothing but the requests that they allow.
func (s Scope) HasRules() bool { return len(s.rules) > 0 }

// HasSecrets reports whether any secret is for the destination.
func (s Scope) HasSecrets() bool { return len(s.secrets) > 0 }

// TakesOnlyHTTP reports whether other protocols are refused. A secret's host may have them on its other ports.
func (s Scope) TakesOnlyHTTP() bool {
	return s.HasRules() || s.HasSecrets() && (s.namesPort || IsWebPort(s.to.Port))
}

// IsWebPort reports whether a port is the usual one of HTTP or HTTPS.
func IsWebPort(port uint16) bool { return port == 80 || port == 443 }

// isNamed reports whether a host that a client names, in canonical form, is the destination.
func (s Scope) isNamed(host string) bool {
	return host == s.to.Host() || s.isLocalhost && host == "localhost" || s.MayName != nil && s.MayName(host)
}

const bufferSize = 64 << 10

// bufferPool lends the buffers through which bodies are copied.
type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte {
	if buffer, found := p.pool.Get().(*[bufferSize]byte); found {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*[bufferSize]byte)(buffer)) }
