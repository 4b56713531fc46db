package rule

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// HTTPRule is one value of --allow-http.
type HTTPRule struct {
	// Methods are in upper case. "*" stands for any.
	Methods []string
	Host    Rule
	path    pathReadings
}

// ParseHTTPRule reads METHOD[,METHOD] HOST[:PORT]/PATH.
func ParseHTTPRule(text string) (r HTTPRule, err error) {
	words := strings.Fields(text)
	if len(words) != 2 {
		return r, errors.New("want 'METHOD[,METHOD] HOST[:PORT]/PATH', such as 'GET,HEAD example.org/docs/**'")
	}
	for method := range strings.SplitSeq(strings.ToUpper(words[0]), ",") {
		if method == "CONNECT" {
			return r, errors.New("CONNECT would open a tunnel that no rule can judge")
		} else if method != "*" && !IsMethod(method) {
			return r, fmt.Errorf("%q is not an HTTP method", method)
		}
		r.Methods = append(r.Methods, method)
	}
	host, path, hasPath := strings.Cut(words[1], "/")
	switch {
	case strings.HasSuffix(host, ":") && strings.HasPrefix(path, "/"):
		return r, errors.New("leave out the URL's scheme, and give HOST[:PORT]/PATH")
	case !hasPath:
		return r, fmt.Errorf("it has no path; %s/** stands for all", host)
	case strings.ContainsAny(path, "?#"):
		return r, errors.New("a rule judges only the path, so it cannot have a query or a fragment")
	}
	if r.Host, err = parseOneHost(host); err != nil {
		return r, err
	}
	r.path, err = parsePathPattern("/" + path)
	return r, err
}

// IsMethod reports whether text has the form of the registered methods, such as GET and VERSION-CONTROL.
func IsMethod(text string) bool {
	return text != "" && text[0] != '-' && strings.Trim(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") == ""
}

// parseOneHost reads a host that a certificate can be limited to.
func parseOneHost(text string) (Rule, error) {
	host, err := ParseRule(text)
	if err == nil && (host.Any || host.Range.IsValid() && !host.Range.IsSingleIP()) {
		err = fmt.Errorf("%q is too wide; give a name, *.suffix or one address", text)
	}
	return host, err
}

// Allows reports whether the rule allows a request to its host.
func (r HTTPRule) Allows(method string, path Path) bool {
	return (slices.Contains(r.Methods, method) || slices.Contains(r.Methods, "*")) && r.path.match(path.readings)
}

// Binding is one value of --secret. It says where the value of a variable may be sent.
type Binding struct {
	Variable string
	Host     Rule
}

// ParseBinding reads NAME@HOST[:PORT].
func ParseBinding(text string) (b Binding, err error) {
	name, host, found := strings.Cut(text, "@")
	const digits, letters = "0123456789", "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	if !found || name == "" || strings.Trim(name, letters+digits) != "" || strings.ContainsAny(name[:1], digits) {
		return b, errors.New("want NAME@HOST[:PORT], where NAME is the name of a variable")
	}
	b.Variable = name
	b.Host, err = parseOneHost(host)
	return b, err
}
