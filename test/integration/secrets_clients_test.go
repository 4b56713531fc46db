package integration

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

const javaClient = `
import java.net.URI;
import java.net.http.*;
public class Client {
    public static void main(String[] args) throws Exception {
        var request = HttpRequest.newBuilder(URI.create("https://site.test")).header("Authorization", "Bearer " + System.getenv("KEY")).build();
        System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}`

func TestUnchangedClientsUseASecret(t *testing.T) {
	skipIfShort(t)
	const prelude = `import os; url, headers = "https://site.test", {"Authorization": "Bearer " + os.environ["KEY"]}` + "\n"
	const urllib = prelude + `import urllib.request as r; print(r.urlopen(r.Request(url, headers=headers)).read().decode(), end="")`
	n := newOnlineWithAPI(t)
	n.write("Client.java", javaClient)
	for name, command := range map[string][]string{
		"urllib":      {"/usr/bin/python3", "-c", urllib},
		"Python 3.13": {filepath.Dir(testbed.Binary(t)) + "/../build/tools/python3.13", "-c", urllib},
		"requests":    {"/usr/bin/python3", "-c", prelude + `import requests; print(requests.get(url, headers=headers).text, end="")`},
		"httpx":       {"/usr/bin/python3", "-c", prelude + `import httpx; print(httpx.get(url, headers=headers).text, end="")`},
		"Node":        {"node", "-e", `fetch("https://site.test", {headers: {authorization: "Bearer " + process.env.KEY}}).then(r => r.text()).then(t => process.stdout.write(t))`},
		"Go":          {testBinary(t), asGoClient, "https://site.test"},
		"Java":        {"java", "-XX:TieredStopAtLevel=1", "Client.java"},
		"no variable": {"sh", "-c", `env -i curl -sS -H "Authorization: Bearer $KEY" https://site.test`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			needPrograms(t, command[0])
			program, _ := exec.LookPath(command[0])
			program, _ = filepath.EvalSymlinks(program)
			c := *n.caller
			c.t = t
			options := append(keyFor("site.test"), "-r", testBinary(t), "--", program)
			if name == "Python 3.13" {
				options = append([]string{"-r", filepath.Dir(filepath.Dir(program))}, options...)
			}
			o := c.run(append(options, command[1:]...)...).prints(lines(known))
			o.check(strings.Count(o.Stderr, "\n") == strings.Count(o.Stderr, "degraded"), "nothing on stderr")
		})
	}
}

func TestGitUsesASecret(t *testing.T) {
	skipIfShort(t)
	n := newOnlineWithAPI(t)
	n.outside("cd " + n.served + ` && git init -q repo && cd repo && echo cloned > file && git add file &&
		git -c user.name=test -c user.email=test@site.test commit -qm one && git update-server-info`).exits(0)
	const clone = "git clone -q https://me:$KEY@site.test/repo/.git /tmp/repo && cat /tmp/repo/file"
	n.inside(clone, append(keyFor("site.test"), "--allow-http", "GET site.test/repo/**")...).prints("cloned\n")
	n.inside(clone, append(allowing("site.test"), "-e", "KEY=wrong", "-e", "GIT_SSL_NO_VERIFY=1")...).exits(128)
}

func TestSecretInAnImage(t *testing.T) {
	skipInGuest(t)
	n := newOnlineWithAPI(t)
	// The host's curl runs from shares, and finds whom to trust in the image's own files.
	tools := append(keyFor("site.test"), "--image", "app", "-r", "/usr", "-r", "/lib", "--read-try", "/lib64")
	const fetch = `/usr/bin/curl -sS -H "Authorization: Bearer $KEY" https://site.test`
	n.importImage(`{"Env":["PATH=/bin","JAVA_HOME=/jdk","PIP_CERT=/own.pem"]}`, testbed.Layer(t,
		"etc/pki/bundle.pem text=#%20of%20the%20system%0a", "etc/ssl/certs/ca-certificates.crt symlink=/etc/pki/bundle.pem",
		"own.pem text=#%20-----BEGIN%20of%20the%20image%0a", "jdk/lib/security/cacerts text=another%20format"))
	n.inside(fetch+"; env -i "+fetch+`; grep -h '^#' $PIP_CERT; grep -c lockrun /jdk/lib/security/cacerts > /dev/null`, tools...).
		prints(lines(known, known, "# -----BEGIN of the image", "# of the system"))

	b := n.newBox(tools...)
	b.exec(fetch).prints(lines(known))
	b.do("diff").prints("")
	b.exec("echo new > /tmp/new && mv /tmp/new /etc/pki/bundle.pem").exits(0)

	bare := append(keyFor("site.test"), "--rootfs", testbed.Busybox(t), "-r", "/usr", "-r", "/lib", "--read-try", "/lib64")
	n.inside(fetch+"; env -i "+fetch, bare...).prints(lines(known, known))
	n.inside("env -i "+fetch, append(bare, "-r", "/etc/ssl/certs")...).prints(lines(known))
}

func TestSecretInAnImageWithNoPlaceForABundle(t *testing.T) {
	skipInGuest(t)
	n := newOnlineWithAPI(t)
	n.importImage(`{"Env":["PATH=/bin"]}`, testbed.Layer(t, "etc/ssl symlink=/nowhere/ssl", "etc/pki text=file"))
	options := append(keyFor("site.test"), "--image", "app", "-r", "/usr", "-r", "/lib", "--read-try", "/lib64")
	n.inside(`/usr/bin/curl -sS -H "Authorization: Bearer $KEY" https://site.test`, options...).prints(lines(known))
}

func TestHostsJavaUsesASecretOnARootWithoutStores(t *testing.T) {
	skipInGuest(t)
	needPrograms(t, "/usr/bin/java")
	n := newOnlineWithAPI(t)
	options := append(keyFor("site.test"), "--rootfs", testbed.Busybox(t), "-r", "/usr", "-r", "/lib", "--read-try", "/lib64", "-r", n.write("Client.java", javaClient)+":/Client.java")
	settings, _ := filepath.Glob("/etc/java-*")
	for _, dir := range settings {
		options = append(options, "-r", dir)
	}
	java, _ := filepath.EvalSymlinks("/usr/bin/java")
	n.inside(java+" -XX:TieredStopAtLevel=1 /Client.java", options...).prints(lines(known))
}
