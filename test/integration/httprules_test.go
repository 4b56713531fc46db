package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// sendRaw sends each argument on a TLS connection of its own, and prints the status of each response.
const sendRaw = `
import re, socket, ssl, sys
context = ssl.create_default_context()
for text in sys.argv[1:]:
    s = context.wrap_socket(socket.create_connection(("site.test", 443)), server_hostname="site.test")
    s.sendall(text.encode())
    print(*re.findall(r"HTTP/1.1 (\d+)", s.makefile().read()))
`

func rawRequest(line string, headers ...string) string {
	return line + " HTTP/1.1\r\n" + strings.Join(append(headers, "Host: site.test", "", ""), "\r\n")
}

func TestRulesAllowOnlyTheirRequests(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	n.runForRefusals(shell(`for request in "-I https://site.test/me/a" "-X PUT https://site.test/me/a" https://site.test/other http://site.test:8000/me; do
		curl -s -o /dev/null -w '%{http_code} ' $request; done`, "--allow-http", "GET,HEAD site.test/me/**", "--allow-host", "site.test"),
		refused{"PUT site.test:443/me/a", "--allow-http 'PUT site.test:443/me/a'"}, refused{"GET site.test:443/other", "--allow-http 'GET site.test:443/other'"},
	).prints("200 403 403 200 ")
	n.wantEvents("request", "GET site.test:8000/me", "HEAD site.test/me/a")
}

func TestRulesJudgeWhatTheServerSees(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	const last = "Connection: close"
	var requests, want []string
	add := func(statuses string, request ...string) {
		requests, want = append(requests, strings.Join(request, "")), append(want, statuses)
	}
	for _, line := range []string{
		"GET /me/../admin", "GET /me/%2e%2E/admin", "GET /me/..%2fadmin", `GET /me/..\admin`, "GET /me/..;/admin", "GET /me/%252e%252e/admin", "GET /ME/a",
		"get /me/a", "GET https://site.test/admin", "GET https://other.test/me/a", "GET //site.test/me/a", "CONNECT site.test:443", "OPTIONS *", "GET /me/a?_method=delete",
		"GET /me/a?x&%2Emethod=PUT",
	} {
		add("403", rawRequest(line, last))
	}
	add("403", rawRequest("GET /me/a", last, "X-HTTP-Method-Override: DELETE"))
	add("403", rawRequest("GET /me/a", last, "X_Original_URL: /admin"))
	add("200", rawRequest("GET https://SITE.test./me/absolute", last))
	add("200 403", rawRequest("GET /me/first"), rawRequest("GET /admin", last))
	add("200 403", rawRequest("GET /me/both", "Content-Length: 99", "Transfer-Encoding: chunked"), "0\r\n\r\n", rawRequest("GET /admin", last))
	add("200 403", rawRequest("GET /me/upgrade", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings:"), rawRequest("GET /admin", last))
	rules := []string{"--allow-http", "GET site.test/me/**", "--allow-http", "GET site.test/socket"}
	n.run(append(python(sendRaw, rules...), requests...)...).prints(lines(want...))
	n.inside("curl -s --http2-prior-knowledge -o /dev/null -w '%{http_code}' http://site.test:8000/admin", rules...).prints("403")
	n.wantEvents("request", "GET site.test/me/absolute", "GET site.test/me/both", "GET site.test/me/first", "GET site.test/me/upgrade")

	n.run(python(webSocketClient+`
s.sendall(b"DELETE /admin HTTP/1.1\r\n\r\n")
print(reader.read())`, append(rules, "-e", "KEY=any")...)...).prints(lines("HTTP/1.1 101 Switching Protocols", "Bearer PLACEHOLDER", "sk-t", "b''"))
	n.wantEvents("frame", "81")
}

func TestRestrictedHostHasNoOtherWayIn(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	const tries = `try() { curl -sk -m 60 -o /dev/null -w '%{http_code} ' "$@"; }
		try https://203.0.113.10/a; try --connect-to ::notwild.test: https://site.test/a; try -H 'Host: site.test' http://notwild.test:8000/a
		try https://notwild.test/own http://notwild.test:8000/own -o /dev/null
		python3 -c 'import socket
for port in 7, 13:
    try:
        s = socket.create_connection(("site.test", port))
        s.send(b"\0 hello")
        print(len(s.recv(5)), end=" ")
    except ConnectionError:
        print("reset", end=" ")'`
	n.inside(tries, append(allowing("*"), "--allow-http", "GET site.test/me")...).prints("000 000 403 000 200 reset reset ").
		hasInStderr("nothing but HTTP").hasInStderr("--allow-host notwild.test:443")
	n.inside(tries, append(allowing("*", "notwild.test"), "--allow-http", "GET site.test/me")...).prints("000 000 403 200 200 reset reset ")
	n.inside(tries, append(allowing("*"), keyFor("site.test")...)...).prints("000 000 403 200 200 5 5 ")
	n.inside(tries, append(allowing("*"), "--deny-host", "site.test")...).hasStdout("000 000 403 200 200 ")
	n.wantEvents("request", "GET notwild.test/own", "GET notwild.test:8000/own")
	n.inside(tries, allowing("*")...).prints("200 200 200 200 200 5 5 ")

	n.run(visiting(append(allowing("127.0.0.0/8", "inward.test"), "--allow-http", "GET 127.0.0.1:80/me"), "127.0.0.2:80", "inward.test:80", "inward.test:8080")...).
		prints(lines("ECONNREFUSED", "ECONNREFUSED", "127.0.0.1"))
}

func TestAllowEveryPublicHost(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	options := append(allowing("*"), "--deny-host", "*.wild.test", "--deny-host", "203.0.113.11", "--deny-host", "site.test:8080", "--allow-host", "a.wild.test")
	n.runForRefusals(visiting(options, "site.test:80", "[2001:db8::10]:80", "inward.test:80", "10.0.0.1:80", "a.wild.test:80", "other.test:80", "site.test:8080", "127.0.0.1:80"),
		refused{"inward.test:80", "--allow-host 127.0.0.1:80"}, unlisted("10.0.0.1:80"),
		refused{"a.wild.test", ""}, refused{"other.test:80", ""}, refused{"site.test:8080", ""}, unlisted("127.0.0.1:80"),
	).prints(lines("203.0.113.10", "2001:db8::10", "ECONNREFUSED", "ECONNREFUSED", "unknown", "ECONNREFUSED", "ECONNREFUSED", "ECONNREFUSED"))
	n.wantEvents("connection", "2001:db8::10 80", "203.0.113.10 80")
	n.run(visiting(allowing("10.0.0.1"), "10.0.0.1:80")...).prints("10.0.0.1\n")
}

func TestBoxAllowKeepsRulesAndDenials(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	n.startBox("--allow-http", "GET site.test/me", "--deny-host", "other.test")
	for _, verb := range []string{"allow work * site.test other.test", "stop work", "start work"} {
		n.run(append([]string{"box"}, strings.Fields(verb)...)...).exits(0)
		if verb != "stop work" {
			n.run(inWork(shell(`for url in site.test/me site.test/admin other.test b.c.wild.test; do curl -s -o /dev/null -w '%{http_code} ' http://$url; done`))...).
				prints("404 403 000 200 ")
		}
	}
}

// readNetLog returns each line's type, destination, method, path, status, secrets and verdict.
func (c *caller) readNetLog(name string) (entries []string) {
	c.t.Helper()
	for line := range strings.Lines(testbed.ReadFile(c.t, c.path(name))) {
		var e struct {
			Type, Destination, Method, Path string
			Status                          int
			Secrets                         []string
			Allowed                         bool
		}
		testbed.Must(c.t, json.Unmarshal([]byte(line), &e))
		entries = append(entries, strings.Join(strings.Fields(fmt.Sprint(e.Type, " ", e.Destination, " ", e.Method, " ", e.Path, " ", e.Status, e.Secrets, e.Allowed)), " "))
	}
	return entries
}

func TestNetLog(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	n.inside(withKey+"get -4 'https://site.test/me?token=x' https://site.test/admin https://other.test; get https://wild.test; get -4 http://other.test; true",
		slices.Concat(keyFor("site.test"), allowing("other.test:443"), []string{"--allow-http", "GET site.test/me", "--net-log", "log"})...).exits(0)
	n.startBox("--net-log", "log", "--allow-host", "six.test", "-p", "8001")
	n.run(inWork(visiting(nil, "six.test:80"))...).exits(0)
	n.unconfined("curl -s http://127.0.0.1:8001")
	want := []string{
		"connection site.test:443 0 [] true", "request site.test:443 GET /me 200 [KEY] true", "request site.test:443 GET /admin 403 [] false",
		"connection other.test:443 0 [] true", "lookup wild.test 0 [] false", "connection other.test:80 0 [] false", "connection six.test:80 0 [] true",
		"incoming 127.0.0.1:8001 0 [] true",
	}
	if got := n.readNetLog("log"); !slices.Equal(got, want) {
		t.Errorf("the log has\n%s\nwant\n%s", lines(got...), lines(want...))
	}
}

func TestNetLogInAWritableShare(t *testing.T) {
	c := newCaller(t)
	c.mkdir("logs")
	const forge = `for step in "echo {} >> logs/net" "ln logs/net link" "rm logs/net" "mv logs moved"; do eval "$step" 2>/dev/null && echo done; done; true`
	c.inside(forge, "-w", ".", "--net-log", "logs/net").prints("")
	c.wantFile("logs/net", "")
	c.inside(forge, "-w", ".").prints(strings.Repeat("done\n", 4))

	// An earlier sandbox could have left any of these.
	victim := c.write(c.top+"/outside/victim", "")
	c.outside("ln -s " + victim + " symbolic; ln -s " + c.top + "/outside dir; mkfifo fifo; ln link hard").exits(0)
	for path, words := range map[string]string{"symbolic": "symbolic link", "dir/new": "replace the link", "fifo": "regular", "hard": "hard link", "missing/log": "no such"} {
		c.inside("echo ran", "-w", ".", "--net-log", path).isRefused("--net-log", words)
	}
	c.wantNoFile(c.top + "/outside/new")
}
