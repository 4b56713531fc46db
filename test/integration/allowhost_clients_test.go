package integration

import (
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// newOnlineWithTLS also serves HTTPS. The server's certificate is cert.pem in the project.
func newOnlineWithTLS(t *testing.T) *online {
	t.Helper()
	skipIfShort(t)
	c := newCaller(t)
	c.outside("cd " + c.mkdir(c.top+"/served") + `
		openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key.pem -out cert.pem \
			-addext subjectAltName=DNS:site.test,DNS:six.test,DNS:beyond.test && cp cert.pem ` + c.dir).exits(0)
	return goOnline(c)
}

func TestCurlThroughTheGate(t *testing.T) {
	n := newOnlineWithTLS(t)
	n.inside(`for family in -4 -6; do curl -sS $family --cacert cert.pem https://site.test https://six.test; done
		curl -s http://site.test; echo $?; curl -s https://other.test; echo $?`, allowing("site.test:443", "six.test:443")...).
		prints(lines("203.0.113.10", "2001:db8::10", "203.0.113.10", "2001:db8::10", "7", "6"))
}

func TestGitCloneThroughTheGate(t *testing.T) {
	n := newOnlineWithTLS(t)
	n.outside("cd " + n.served + ` && git init -q repo && cd repo && echo cloned > file && git add file &&
		git -c user.name=test -c user.email=test@site.test commit -qm one && git update-server-info`).exits(0)
	const clone = "GIT_SSL_CAINFO=$PWD/cert.pem git clone -q https://site.test/repo/.git /tmp/repo && cat /tmp/repo/file"
	n.inside(clone, allowing("site.test:443")...).prints("cloned\n")
	n.inside(clone, allowing("other.test")...).exits(128).says("--allow-host site.test")
}

func TestPipInstallThroughTheGate(t *testing.T) {
	n := newOnlineWithTLS(t)
	const wheel = "tiny-1-py3-none-any.whl"
	n.write(n.served+"/simple/tiny/index.html", `<!DOCTYPE html><a href="https://six.test/`+wheel+`">`+wheel+`</a>`)
	for name, content := range map[string]string{
		"tiny.py": "print('installed')\n", "tiny-1.dist-info/RECORD": "",
		"tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
		"tiny-1.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	} {
		n.write(n.served+"/"+name, content)
	}
	n.outside("cd " + n.served + " && python3 -m zipfile -c " + wheel + " tiny.py tiny-1.dist-info").exits(0)
	n.inside(`python3 -m pip install -q --disable-pip-version-check --cert cert.pem -i https://site.test/simple --target /tmp/lib tiny &&
		python3 /tmp/lib/tiny.py`, allowing("site.test:443", "six.test:443")...).prints("installed\n").saysNothing()
}

func TestAllowHostInAnotherRoot(t *testing.T) {
	skipIfShort(t)
	n := newOnline(t)
	root := testbed.Busybox(t)
	n.inside("busybox wget -qO- http://site.test/", "--rootfs", root, "-u", "0", "--allow-host", "site.test").prints("203.0.113.10\n").saysNothing()
	n.inside("true", "-r", n.write("own", "")+":/etc/resolv.conf", "--allow-host", "site.test").exits(0).says("may not resolve", "/etc/resolv.conf")
}

func TestAllowHostThroughTheHostsProxy(t *testing.T) {
	n := newOnlineWithTLS(t)
	n.setenv("HTTPS_PROXY", "http://user:s3cr%40t@127.0.0.1:3128")
	n.setenv("no_proxy", "localhost, .six.test")
	options := allowing("beyond.test", "six.test", "inward.test", "127.0.0.1:80")
	o := n.inside("curl -sS --cacert cert.pem https://beyond.test; env; cat /proc/*/environ; true", options...).exits(0)
	o.check(strings.HasPrefix(o.Stdout, "203.0.113.11\n") && !strings.Contains(o.Stdout, "s3cr"), "the page, and no credentials")
	n.run(visiting(options, "beyond.test:80", "six.test:80", "127.0.0.1:80", "inward.test:8080", "other.test:80", "127.0.0.1:3128")...).
		prints(lines("203.0.113.11", "2001:db8::10", "127.0.0.1", "ECONNREFUSED", "unknown", "ECONNREFUSED"))
	n.run(python(`
import socket
print(socket.create_connection(("beyond.test", 13)).makefile().read())`, options...)...).prints("hello\n")
	n.wantEvents("proxy", "CONNECT beyond.test:13", "CONNECT beyond.test:443", "CONNECT beyond.test:80")

	for value, words := range map[string]string{"user:wrong@127.0.0.1:3128": `407 Who \x1b[31m`, "socks5://user:wrong@127.0.0.1:3128": "http://"} {
		n.setenv("HTTPS_PROXY", value)
		o = n.run(visiting(options, "beyond.test:443")...).prints("ECONNREFUSED\n").says("beyond.test:443", "HTTPS_PROXY", words)
		o.check(!strings.Contains(o.Stderr, "wrong"), "no credentials")
	}
}
