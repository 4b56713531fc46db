package integration

import (
	"slices"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestCallersAuthorityIsTrusted(t *testing.T) {
	n := newOnlineWithTLS(t)
	dir := n.mkdir(n.home + "/company")
	n.outside("rm cert.pem; cd " + n.served + "; cat key.pem cert.pem > " + dir + "/ca.pem; cp key.pem " + dir +
		"; ln -s ca.pem " + dir + "/$(openssl x509 -hash -noout -in cert.pem).0").exits(0)
	const fetch = `python3 -c 'import urllib.request as r; print(r.urlopen("https://site.test").read().decode(), end="")'`
	const page, curl = "203.0.113.10\n", "curl -sS https://site.test"
	allowed, plain := allowing("site.test:443"), slices.Clip(n.env)
	n.inside(curl, allowed...).exits(60)

	for _, test := range []struct{ name, value, client string }{
		{"SSL_CERT_DIR", dir, fetch}, {"CURL_CA_BUNDLE", "../company/ca.pem", curl}, {"SSL_CERT_FILE", dir + "/ca.pem", curl},
	} {
		n.env = plain
		n.setenv(test.name, test.value)
		script := test.client + ` && ! grep -rs PRIVATE "$` + test.name + `" ` + dir
		n.inside(script, allowed...).prints(page)
		n.inside(script, "--net", "host", "-e", test.name).prints(page)
		n.inside(script, "--net", "host", "--isolation", "landlock").prints(page)
		n.newBox(allowed...).exec(script).prints(page)
	}
	n.inside("echo $SSL_CERT_FILE").prints("\n")

	n.env = plain
	n.outside("git init -q --bare " + n.served + "/repo && git -C " + n.served + "/repo update-server-info").exits(0)
	const list = "git ls-remote https://site.test/repo"
	n.inside(list, allowed...).exits(128).hasInStderr("certificate")
	n.write(n.home+"/.gitconfig", "[http]\nsslCAInfo = ~/company/ca.pem\n")
	n.inside(list, allowed...).exits(0)
}

func TestCallersSettingsReachAnotherRoot(t *testing.T) {
	n := newOnlineWithTLS(t)
	certificate := testbed.ReadFile(t, n.path("cert.pem"))
	bundle := n.write(n.home+"/ca.pem", testbed.ReadFile(t, n.served+"/key.pem")+certificate)
	names := []string{"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT", "npm_config_cafile"}
	for _, name := range names {
		n.setenv(name, bundle)
	}
	n.write(n.home+"/.config/git/ignore", ".env\n")
	options := append(allowing("site.test"), "--rootfs", testbed.Busybox(t), "-w", ".:/project")
	b := n.newBox(options...)
	for _, name := range names {
		n.inside("busybox cat $"+name, options...).prints(certificate)
	}
	b.exec("busybox cat $SSL_CERT_FILE").prints(certificate)
	b.exec(`busybox cat $(busybox sed -n 's/.*excludesfile = "\(.*\)"/\1/p' $GIT_CONFIG_SYSTEM)`).prints(".env\n")
	b.do("diff").prints("")
}
