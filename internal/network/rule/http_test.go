package rule

import (
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"
)

func allows(r HTTPRule, method, target string) bool {
	parsed, err := ParsePath(target)
	return err == nil && r.Allows(method, parsed)
}

func TestHTTPRuleAllows(t *testing.T) {
	for _, c := range []struct{ pattern, allowed, refused string }{
		{"/", "/", "/a // * a"},
		{"/**", "/ /a /a/b/ //a /a%2Fb /100%25 /a...b /.git", "/.. /a/./b /%2e%2E/a /a/..;x/b /a%2f..%2fb /a%5c..%5cb /%252e%252e /..%20/a /%00 /%c0%ae /%zz /%2525252541"},
		{"/me/**", "/me /me/ /me/a/b /%6de/a /me/@a%2fb /me/a;v=1", "/mex /ME/a //me/a /me%2fa /other/../me/a /me/../other /me;x/a"},
		{"/a/*/c", "/a/b/c /a/b%20b/c", "/a/c /a//c /a/b/b/c /a/b%2Fb/c /a/b%252Fb/c /a/b%5Cb/c /a/;b/c /a/b/c/"},
		{"/files/*.txt", "/files/a.txt /files/.txt", "/files/key;.txt /files/key%3F.txt /files/key%23.txt /files/a.TXT /files/a/b.txt"},
		{"/**/x/**/*a*b", "/x/ab /1/x/2/x/3/aabab", "/x/ba /ab"},
		{"/projects/me%2Fapp/**", "/projects/me%2fapp/issues", "/projects/me/app/issues /projects/me%2Fother"},
	} {
		r, err := ParseHTTPRule("get,HEAD Example.org:443" + c.pattern)
		if err != nil || r.Host.String() != "example.org:443" {
			t.Fatalf("%s: %+v, %v", c.pattern, r, err)
		}
		for want, targets := range map[bool]string{true: c.allowed, false: c.refused} {
			for target := range strings.FieldsSeq(targets) {
				if allows(r, "GET", target) != want || allows(r, "HEAD", target) != want || allows(r, "POST", target) || allows(r, "get", target) {
					t.Errorf("%s on %s: want %v for GET and HEAD, and no other method", c.pattern, target, want)
				}
			}
		}
	}
}

func TestBadHTTPRulesAndBindings(t *testing.T) {
	for text, words := range map[string]string{
		"": "METHOD", "a.org/": "METHOD", "GET, PUT a.org/": "METHOD", "GET,,PUT a.org/": "method", "G3T a.org/": "method", "CONNECT a.org/": "tunnel",
		"GET a.org": "a.org/**", "GET https://a.org/": "scheme", "GET a.org/?q": "query", "GET */": "too wide", "GET /a": "not a name",
		"GET a.org:0/": "port", "GET a.org/a**": "whole segment", "GET a.org/a/../b": "segment", "GET a.org/%2A": "encoded",
	} {
		if _, err := ParseHTTPRule(text); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q: got %v, want an error with %q", text, err, words)
		}
	}
	for _, text := range []string{"", "KEY", "KEY@", "@a.org", "1KEY@a.org", "KEY=x@a.org", "KEY@*", "KEY@10.0.0.0/8", "KEY@a.org/path", "KEY@https://a.org"} {
		if b, err := ParseBinding(text); err == nil {
			t.Errorf("%q was read as %+v", text, b)
		}
	}
}

// FuzzHTTPRule checks that however a server reads an allowed path, a regular expression for the rule matches that.
func FuzzHTTPRule(f *testing.F) {
	for _, seed := range [][2]string{{"a/**", "a/b%2f../c"}, {"*/b*/**/c", "a/bb/x/y/c"}, {"a/*.txt", "a/b;.txt"}, {"**/a", "%5c/%61"}} {
		f.Add(seed[0], seed[1])
	}
	parameters, plain := regexp.MustCompile(`;[^/]*`), regexp.MustCompile(`^[a-z.*]+(/[a-z.*]+)*$`)
	decode := func(text string) string {
		if decoded, err := url.PathUnescape(text); err == nil {
			return decoded
		}
		return text
	}
	f.Fuzz(func(t *testing.T, pattern, target string) {
		r, err := ParseHTTPRule("GET a.org/" + pattern)
		if err != nil {
			return
		}
		isAllowed := allows(r, "GET", "/"+target)
		if !plain.MatchString(pattern) {
			return
		}
		model := regexp.MustCompile("^" + strings.NewReplacer("/**", "(/[^/]*)*", "*", "[^/]*", ".", `\.`).Replace("/"+pattern) + "$")
		if target = "/" + target; !isAllowed {
			if plain.MatchString(target[1:]) && !strings.Contains(target, "/.") && model.MatchString(target) {
				t.Errorf("%q refuses the plain path %q", pattern, target)
			}
			return
		}
		for _, read := range []string{
			decode(target), decode(decode(target)), strings.ReplaceAll(decode(target), `\`, "/"), decode(parameters.ReplaceAllString(target, "")),
		} {
			if !model.MatchString(path.Clean(read)) && !model.MatchString(path.Clean(read)+"/") {
				t.Errorf("%q allows %q, which a server can read as %q", pattern, target, path.Clean(read))
			}
		}
	})
}
