package integration

import (
	"encoding/json"

	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// withKey defines get, which is curl with the credential, and masked, which names the placeholder in its input.
const withKey = `get() { curl -sS -H "Authorization: Bearer $KEY" "$@"; }; masked() { sed "s/$KEY/PLACEHOLDER/g"; }; `

const known, unknown = "known: true in body: false", "known: false in body: false"

func keyFor(hosts ...string) (options []string) {
	for _, host := range hosts {
		options = append(options, "--secret", "KEY@"+host)
	}
	return options
}

// goGet returns a line of a script that sends the credential to a URL. The guests have no curl.
func goGet(t *testing.T, url string) string {
	return testBinary(t) + " " + asGoClient + " " + url + "\n"
}

// lacksKey checks that neither output has the value, in any case.
func (o outcome) lacksKey() outcome {
	o.t.Helper()
	return o.check(!strings.Contains(strings.ToLower(o.Stdout+o.Stderr), apiKey), "no secret in the output")
}

func TestSecretGoesOnlyToItsHost(t *testing.T) {
	n := newOnlineWithAPI(t)
	n.inside(goGet(t, "https://site.test")+goGet(t, "https://other.test"), append(keyFor("site.test"), "--allow-host", "other.test", "-r", testBinary(t))...).
		prints(lines(known, unknown)).saysNothing()
	n.wantEvents("key", "site.test")
}

func TestSecretIsNotSentElsewhere(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	n.setenv("OTHER", "another-secret")
	options := append(keyFor("site.test"), "--secret", "OTHER@other.test")
	n.inside(withKey+`get -d "$KEY" "https://site.test/?$KEY"`, options...).prints(lines(known))
	n.inside(withKey+"get --location-trusted https://site.test/redirect/other.test", options...).prints(lines(unknown))
	n.inside(withKey+"get http://site.test:8000", options...).prints(lines(unknown)).says("KEY", "https")
	n.inside(withKey+"get -H 'Host: other.test' https://site.test", options...).hasInStderr("another host")
	n.inside(withKey+"get -k --connect-to ::site.test: https://other.test", options...).exits(35).says("another host")
	n.wantEvents("key", "site.test")

	n.setenv("SSL_CERT_FILE", "")
	n.inside(withKey+"get -o /dev/null -w '%{http_code}' https://site.test/unverified", options...).prints("502").says("site.test:443", "certificate")
	if slices.Contains(n.events("request"), "GET site.test/unverified") {
		t.Error("a host that the caller does not trust got a request")
	}
}

func TestSecretOnTheLoopback(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	n.inside(withKey+"get http://localhost:8000 https://localhost https://127.0.0.1; get --http2-prior-knowledge http://127.0.0.1:8000/version", keyFor("localhost")...).
		prints(lines(known, known, known, "HTTP/2.0"))

	// A server inside is no host, whether it is reached directly or through a published port.
	n.run(python(`
import http.server, os, threading, urllib.request
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print(self.headers["Key"] == os.environ["KEY"])
        self.send_response(204)
        self.end_headers()
threading.Thread(target=http.server.HTTPServer(("127.0.0.1", 8000), Handler).serve_forever, daemon=True).start()
for port in 8000, 8001:
    urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}", headers={"Key": os.environ["KEY"]}))`,
		append(keyFor("127.0.0.1"), "-p", "8001:8000")...)...).prints(lines("True", "True")).says("KEY", "published")
}

func TestSecretIsNowhereInTheSandbox(t *testing.T) {
	skipInGuest(t)
	n := newOnlineWithAPI(t)
	n.setenv("URL", "https://me:"+apiKey+"@site.test")
	file := n.write(n.top+"/env", "KEY="+apiKey+"\n")
	const dump = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /.lockrun/*.pem; true"
	passed := []string{"-e", "KEY", "-e", "URL", "--env-file", file}
	if o := n.inside(dump, passed...); !strings.Contains(o.Stdout, apiKey) {
		t.Error("the dump does not show a variable that is passed on")
	}
	options := slices.Concat(passed, keyFor("site.test"), []string{"--result", n.top + "/result", "--net-log", n.top + "/log"})
	o := n.inside(`curl -sS "$URL"; `+dump, options...).exits(0).lacksKey()
	o.check(strings.HasPrefix(o.Stdout, known) && !strings.Contains(o.Stdout, "PRIVATE KEY"), "the key to work, and no private key")
	n.run(append(options, "--explain")...).exits(0).lacksKey()
	n.outside("cat " + n.top + "/result " + n.top + "/log").exits(0).lacksKey()
}

func TestSecretDoesNotComeBack(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	const bearer = "Bearer PLACEHOLDER"
	paths := "{echo,bytes,encoded/gzip,encoded/deflate,encoded/raw-deflate,encoded/zstd}"
	if o := n.unconfined(withKey + "get --compressed 'https://site.test/" + paths + "'"); strings.Count(o.Stdout, apiKey) != 6 {
		t.Errorf("the API does not echo: %v", o.Outcome)
	}
	for _, version := range []string{"--http1.1", "--http2"} {
		n.inside(withKey+"get "+version+" --compressed 'https://site.test/"+paths+"' | masked", keyFor("site.test")...).prints(strings.Repeat(bearer+"\n", 6))
		o := n.inside(withKey+"get "+version+" -D - https://site.test/everywhere | masked", keyFor("site.test")...).lacksKey()
		o.check(strings.Count(o.Stdout, bearer) == 3, "the placeholder in the early hint, the header and the trailer")
	}
	n.inside(withKey+`test "$(curl -sS -u "me:$KEY" https://site.test/echo)" = "Basic $(printf %s "me:$KEY" | base64 -w0)" &&
		for range in 0-109 110-119 120-129; do get -r $range https://site.test/ranges; done > /tmp/parts && get -r -109 https://site.test/ranges >> /tmp/parts &&
		masked < /tmp/parts | tr -d . && get -r 239- -w ' %{http_code}' https://site.test/ranges &&
		get -r 107-110,120-125 -o /dev/null -w ' %{http_code}' https://site.test/ranges`, keyFor("site.test")...).prints(bearer + " 416 200")
	n.inside(withKey+`for path in raw/status raw/unasked raw/malformed encoded/br; do get --http1.1 -i https://site.test/$path > /tmp/all; cat /tmp/all >&2; head -n1 /tmp/all; done`,
		keyFor("site.test")...).prints(strings.Repeat("HTTP/1.1 200 OK\r\n", 2) + strings.Repeat("HTTP/1.1 502 Bad Gateway\r\n", 2)).lacksKey()

	n.setenv("KEY", "short") // its placeholder is longer
	n.inside("true", append(keyFor("site.test"), "-e", "COPY=short")...).says("COPY", "KEY")
	n.inside(withKey+"get https://site.test/echo https://site.test/bytes | masked", keyFor("site.test")...).prints(lines(bearer, bearer))
}

// webSocketClient defines connect, which returns a socket and a reader after the 101, and message, which reads one.
const webSocketClient = `
import os, socket, ssl
def connect():
    s = ssl.create_default_context().wrap_socket(socket.create_connection(("site.test", 443)), server_hostname="site.test")
    s.sendall(f"GET /socket HTTP/1.1\r\nHost: site.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nAuthorization: Bearer {os.environ['KEY']}\r\n\r\n".encode())
    reader = s.makefile("rb")
    print(reader.readline().decode().strip())
    while reader.readline().strip():
        pass
    return s, reader
def message(reader):
    first, size = reader.read(2)
    text = reader.read(size).decode()
    return text if first & 0x80 else text + message(reader)
s, reader = connect()
print(message(reader).replace(os.environ["KEY"], "PLACEHOLDER"))
s.sendall(b"\x81\x84\0\0\0\0sk-t")
print(message(reader))
`

func TestSecretWithStreams(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	for _, version := range []string{"--http1.1", "--http2"} {
		// The API sends its last event only once the client has answered the first.
		n.inside(withKey+"get -N "+version+` https://site.test/events | { read -r first; echo "$first"; get https://site.test/next; cat; } | masked`, keyFor("site.test")...).
			prints("data: Bearer PLACEHOLDER\n\ndata: last\n\n")
	}
	n.inside("curl -sS --http1.1 https://site.test/version; curl -sS https://site.test/version", keyFor("site.test")...).prints(lines("HTTP/1.1", "HTTP/2.0"))
	n.run(python(webSocketClient, keyFor("site.test")...)...).prints(lines("HTTP/1.1 101 Switching Protocols", "Bearer PLACEHOLDER", "sk-t"))
	n.run(python(`
import socket
print(socket.create_connection(("site.test", 13)).makefile().read())
echo = socket.create_connection(("site.test", 7))
echo.sendall(b"SSH-2.0")
print(echo.recv(7).decode())`, keyFor("site.test")...)...).prints(lines("hello", "SSH-2.0"))
}

// rawClient defines send, which returns a plain connection on which it has sent a request to the API.
const rawClient = `
import socket, urllib.request
def send(path, body=b"", headers=""):
    s = socket.create_connection(("127.0.0.1", 8000))
    s.sendall(f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers or f'Content-Length: {len(body)}'}\r\nConnection: close\r\n\r\n".encode() + body)
    return s
def first_chunk(body, kind="text/plain"):
    reader = send("/reflect/wait", body, f"Content-Length: {len(body)}\r\nContent-Type: {kind}").makefile("rb")
    while reader.readline().strip():
        pass
    size = int(reader.readline(), 16)
    urllib.request.urlopen("http://127.0.0.1:8000/next")
    return size
`

func TestSecretCannotBeGuessedFromWhatIsHeldBack(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	n.run(python(rawClient+`print(first_chunk(b"guess `+apiKey[:10]+`"), first_chunk(b"guess sk-wrong-1"), first_chunk(b"\0\0\0\0\4task", "application/grpc"))`,
		keyFor("127.0.0.1:8000")...)...).prints("6 6 9\n")
}

func TestSecretsHostGetsUnusualRequests(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	n.run(python(rawClient+`
half_closed = send("/slow")
half_closed.shutdown(socket.SHUT_WR)
send("/reflect", b"1\r\nx\r\n0\r\nSum: 7\r\n\r\n", "Transfer-Encoding: chunked\r\nTrailer: Sum").makefile().read()
print(b"packed" in send("/reflect", b"\1\0\0\0\6packed", "Content-Length: 11\r\nContent-Type: application/connect+proto").makefile("rb").read())
print(half_closed.makefile().read().split()[-1])
other = socket.create_connection(("127.0.0.1", 8000))
other.sendall(b"x /echo HTTP/1.0\r\n\r\n")
other.recv(1)`, keyFor("127.0.0.1:8000")...)...).hasStdout(lines("False", "late")).hasInStderr("nothing but HTTP")
	if !slices.Contains(n.events("trailer"), "7") {
		t.Error("the request's trailer did not arrive")
	}
}

func TestSecretWithLargeBodies(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	const size = "134217728"
	process := n.lockrun(shell(withKey+"head -c "+size+" /dev/zero | get --http1.1 -T - -D /tmp/header https://site.test/zeros/"+size+" | wc -c; grep Received /tmp/header >&2; echo ended; cat", keyFor("site.test")...)...)
	input, err := process.StdinPipe()
	testbed.Must(t, err)
	running := testbed.Start(t, process)
	running.Await("ended")
	n.outside(`awk '/VmHWM/ { exit $2 > 65536 }' /proc/` + strconv.Itoa(process.Process.Pid) + "/status").exits(0)
	testbed.Must(t, input.Close())
	n.wait(running).prints(lines(size, "ended")).hasInStderr("X-Received: " + size)
}

func TestSecretBehindAProxy(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	n.setenv("https_proxy", "http://user:s3cr%40t@127.0.0.1:3128")
	n.inside(withKey+"get https://beyond.test http://beyond.test:8000", keyFor("beyond.test")...).prints(lines(known, unknown))
	n.wantEvents("proxy", "CONNECT beyond.test:443", "CONNECT beyond.test:8000")
}

func TestOtherHostsKeepTheirOwnTLS(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	n.inside(`for host in site.test a.wild.test other.test notwild.test; do curl -sSv https://$host 2>&1 | grep -o 'issuer: [A-Z]*=[a-z]*'; done`,
		slices.Concat(keyFor("*.wild.test"), allowing("*", "notwild.test"), []string{"--allow-http", "GET site.test/"})...).
		prints(lines("issuer: O=lockrun", "issuer: O=lockrun", "issuer: CN=mock", "issuer: CN=mock"))
}

func TestSecretInABox(t *testing.T) {
	n := newOnlineWithAPI(t)
	n.setenv("COPY", apiKey)
	n.startBox(append(keyFor("site.test"), "-e", "KEY", "-e", "COPY", "-e", "TYPED="+apiKey, "-r", testBinary(t))...)
	use := goGet(t, "https://site.test") + "echo $KEY > saved; env"
	o := n.run(append([]string{"box", "exec", "work", "-e", "KEY"}, shell(use)...)...).lacksKey()
	o.check(strings.HasPrefix(o.Stdout, known), "the key to work")
	if testing.Short() {
		return
	}
	n.run("box", "inspect", "work").exits(0).lacksKey()
	var info boxInfo
	testbed.Must(t, json.Unmarshal([]byte(n.run("box", "inspect", "work").Stdout), &info))
	n.outside("cat /proc/" + strconv.Itoa(info.Pid) + "/{environ,cmdline}").exits(0).lacksKey()

	withVariable := slices.Clone(n.env)
	n.env = slices.DeleteFunc(n.env, func(variable string) bool { return strings.HasPrefix(variable, "KEY=") })
	t.Cleanup(func() { n.run("box", "rm", "-f", "fork") })
	for _, verb := range []string{"snapshot work one", "rollback work one", "allow work", "fork work fork"} {
		n.run(append([]string{"box"}, strings.Fields(verb)...)...).exits(0)
	}
	useSaved := shell(withKey + "KEY=$(cat saved) get https://site.test")
	n.run(inWork(useSaved)...).prints(lines(known))
	n.run(append([]string{"box", "exec", "fork"}, useSaved...)...).prints(lines(known))

	n.run("box", "stop", "work").exits(0)
	for _, verb := range []string{"start work", "fork work second", "read work saved", "create second --secret KEY@site.test"} {
		n.run(append([]string{"box"}, strings.Fields(verb)...)...).isRefused("KEY", "not set")
	}
	n.env = withVariable
	n.run("box", "start", "work").exits(0)
	n.run(inWork(useSaved)...).prints(lines(known))
	n.outside("grep -rsl -D skip $KEY $LOCKRUN_HOME").hasStdout("")
}

func TestBadSecretsAndRules(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.inside("echo ran", keyFor("a.test")...).isRefused("KEY", "not set")
	c.setenv("KEY", apiKey+"\n")
	c.inside("echo ran", keyFor("a.test")...).isRefused("KEY", "newline").lacksKey()
	c.setenv("KEY", apiKey)
	for _, option := range [][]string{{"--secret", "KEY"}, {"--secret", "KEY@*"}, {"--allow-http", "a.test/"}, {"--allow-http", "GET a.test"}, {"--deny-host", "a b"}} {
		c.inside("echo ran", option...).isRefused(option...)
	}
	for _, option := range [][]string{keyFor("127.0.0.1:1"), {"--allow-http", "GET 127.0.0.1:1/"}, allowing("*:443"), {"--deny-host", "a.test"}, {"--net-log", c.top + "/log"}} {
		c.inside("echo ran", append(option, "--net", "host")...).isRefused(option[0], "--net host")
		c.inside("echo ran", append(option, "--isolation", "landlock")...).isRefused(option[0], "namespaces")
	}
}
