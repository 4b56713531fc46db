package intercept

import (
	"cmp"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/rule"
)

// Some frameworks take a request's method or path from these headers, if it has them.
var (
	methodOverrides = []string{"X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}
	pathOverrides   = []string{"X-Original-Url", "X-Rewrite-Url"}
)

// judge returns the host that an allowed request names, or else a refusal.
func (s Scope) judge(r *http.Request) (host string, refusal *event.Refusal) {
	escaped := cmp.Or(r.URL.EscapedPath(), "/")
	refuse := func(reason string) (string, *event.Refusal) {
		return "", new(event.RefusedRequest(r.Method, s.to.String(), escaped, reason))
	}
	host, isOwn := s.namedBy(r.Host)
	switch {
	case r.Method == http.MethodConnect:
		return refuse("the gate opens no tunnel through this host")
	case !isOwn:
		return refuse("it names another host, " + strconv.QuoteToASCII(event.Clip(r.Host)))
	case r.URL.Opaque != "":
		return refuse("its target is not a path")
	case !s.HasRules():
		return host, nil
	}
	path, err := rule.ParsePath(escaped)
	if err != nil {
		return refuse(err.Error())
	}
	if len(headerValues(r.Header, pathOverrides)) > 0 {
		return refuse("it has a header that replaces its path")
	}
	for _, method := range methodsOf(r) {
		if !slices.ContainsFunc(s.rules, func(allowed rule.HTTPRule) bool { return allowed.Allows(method, path) }) {
			return "", new(event.RefusedByRules(method, s.to.String(), escaped, rule.IsMethod(method)))
		}
	}
	return host, nil
}

// namedBy reports whether a request's HOST[:PORT] is the destination. HTTP/1.0 needs none.
func (s Scope) namedBy(authority string) (host string, isOwn bool) {
	if authority == "" {
		return s.to.Host(), true
	}
	parts := url.URL{Host: authority}
	host = rule.Canonical(parts.Hostname())
	if addr, err := netip.ParseAddr(host); err == nil {
		host = addr.Unmap().String()
	}
	return host, s.isNamed(host) && (parts.Port() == "" || parts.Port() == strconv.Itoa(int(s.to.Port)))
}

// methodsOf returns each method that a server could take a request to have.
func methodsOf(r *http.Request) []string {
	methods := []string{r.Method}
	overrides := headerValues(r.Header, methodOverrides)
	for pair := range strings.FieldsFuncSeq(r.URL.RawQuery, func(r rune) bool { return r == '&' || r == ';' }) {
		name, value, _ := strings.Cut(rule.DecodeLeniently(strings.ReplaceAll(pair, "+", " ")), "=")
		// PHP turns a name's dots and spaces into underscores, and ends it at a bracket or a null byte.
		name, _, _ = strings.Cut(strings.ReplaceAll(name, "\x00", "["), "[")
		if name = strings.ToLower(name); name != "method" && strings.TrimLeft(name, "_. ") == "method" {
			overrides = append(overrides, value)
		}
	}
	for _, method := range overrides {
		methods = append(methods, strings.ToUpper(method))
	}
	return methods
}

// headerValues also takes an underscore in a name for a dash, as CGI does.
func headerValues(header http.Header, names []string) (found []string) {
	for name, values := range header {
		if slices.Contains(names, http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))) {
			found = append(found, values...)
		}
	}
	return found
}
