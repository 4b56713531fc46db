package recipes

import (
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"

	"github.com/lockrun/lockrun/test/testbed"
)

func runTestSuite(u *user) {
	u.run("cp -R " + u.needPackages("vitest") + " .").succeeds()
	u.write("package.json", `{"scripts": {"test": "vitest run"}}`)
	u.write("vitest.config.mjs", "export default {}")
	u.write(".env", "VITE_TOKEN=production\n")
	u.write("src/sum.test.mjs", `import {expect, test} from "vitest"
		test("sum", () => { console.log("token:", import.meta.env.VITE_TOKEN); expect(1 + 1).toMatchSnapshot() })`)

	u.dir += "/src"
	u.run(u.nextBlock()).succeeds("1 passed", "token: undefined").isQuiet()
	u.run("cat __snapshots__/*").succeeds("= `2`")
	u.run("cd ..\n"+u.nextBlock()).succeeds("1 passed", "token: production").isQuiet()
}

func keepCacheWarm(u *user) {
	u.needProgram("go")
	u.write("go.mod", "module sum\n\ngo 1.21\n")
	u.write("sum_test.go", "package sum\n\nimport \"testing\"\n\nfunc TestSum(t *testing.T) {}\n")
	// These settings only shorten the first run.
	u.run(`lockrun --preset project -- go env -w GOFLAGS="-vet=off '-gcflags=all=-N -l -dwarf=false'"`).succeeds()
	test := u.nextBlock()
	u.run(test).succeeds("ok").lacks("(cached)").isQuiet()
	u.run(test).succeeds("(cached)").isQuiet()

	const showCache = `lockrun --preset project -- sh -c 'test -e ~/.cache/go-build && echo warm || echo cold'`
	u.run(showCache).succeeds("warm")
	u.run("test ! -e ~/.cache/go-build; git init -q ../other; cd ../other; " + showCache).succeeds("cold")
	u.run(u.nextBlock()).succeeds(u.dir)
	u.run(showCache).succeeds("cold")
}

// serve starts a server that lasts until the test ends.
func (u *user) serve(address string, handler http.Handler) {
	u.t.Helper()
	u.unstartedServer(address, handler).Start()
}

func (u *user) unstartedServer(address string, handler http.Handler) *httptest.Server {
	u.t.Helper()
	listener, err := net.Listen("tcp", address)
	testbed.Must(u.t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ReadHeaderTimeout: testbed.Patience}}
	u.t.Cleanup(server.Close)
	return server
}

func installPackages(u *user) {
	u.needProgram("npm")
	u.write("../package/package.json", `{"name": "greeter", "version": "1.0.0", "scripts": {"postinstall": "sh install.sh"}}`)
	u.write("../package/index.js", `console.log("hello")`)
	u.write("../package/install.sh", `cat "$INIT_CWD/.env" ~/.npmrc > seen; echo installed >> seen`)
	archive := u.run("tar -cz -C .. package").succeeds().Stdout
	digest := sha512.Sum512([]byte(archive))
	index := http.NewServeMux()
	index.HandleFunc("/greeter.tgz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, archive) })
	index.HandleFunc("/greeter", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"name": "greeter", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "greeter", "version": "1.0.0",
			"hasInstallScript": true, "dist": {"tarball": "http://127.0.0.1:4873/greeter.tgz", "integrity": "sha512-%s"}}}}`, base64.StdEncoding.EncodeToString(digest[:]))
	})
	u.serve("127.0.0.1:4873", index)
	u.write("package.json", `{"allowScripts": {"greeter": true}}`)
	u.write(".npmrc", "fetch-retries=0\n")
	u.write(".env", "TOKEN=production\n")
	u.write("../.npmrc", "; login\n")

	install := u.nextBlock()
	u.run(u.edited(install, "--allow-host 127.0.0.1:4873", "")).fails("ECONNREFUSED")
	u.run(install).succeeds().isQuiet()
	u.run("node node_modules/greeter; cat package.json").succeeds("hello", "^1.0.0")
	u.wantFile("node_modules/greeter/seen", "installed\n")

	u.run("npm rebuild").succeeds()
	u.wantFile("node_modules/greeter/seen", "TOKEN=production\n; login\ninstalled\n")
}

// fetch returns the body at a URL, or the error.
func fetch(url string) string {
	response, err := http.Get(url)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func runDevServer(u *user) {
	u.run("cp -R " + u.needPackages("vitest") + " .").succeeds()
	u.write("package.json", `{"scripts": {"dev": "vite"}}`)
	u.write(".env", "VITE_TOKEN=production\n")
	u.write("main.js", `console.log("first", import.meta.env)`)
	const url = "http://127.0.0.1:5173/main.js"

	server := u.start("exec " + u.nextBlock())
	server.Await("ready in")
	// Vite restarts when .env changes, so the hidden file must not be a device that is in use.
	u.run("echo > /dev/null").succeeds()
	if module := fetch(url); !strings.Contains(module, `"DEV": true`) || strings.Contains(module, "production") {
		u.t.Fatalf("want the module, with variables but none from .env; got %q", module)
	}
	// Vite serves a module from memory until its watcher sees a change.
	testbed.WaitFor(u.t, "the host's edit to be served", func() bool {
		u.write("main.js", `console.log("second")`)
		return strings.Contains(fetch(url), `"second"`)
	})
	server.Signal(syscall.SIGTERM)
	outcome{server.Wait(), u.t}.isQuiet().lacks("restarting")
	if got := fetch(url); !strings.Contains(got, "connection refused") {
		u.t.Errorf("the port is still open: %q", got)
	}
}

func workInWorktree(u *user) {
	u.write("NEWS", "first\n")
	u.run("git add . && git commit -qm first").succeeds()
	u.write("draft", "not committed\n")

	u.run(u.nextBlock()).succeeds().isQuiet()
	u.run("git show fix:NEWS; git status --short").succeeds("first\nFixed\n", "?? draft")
	u.wantFile("NEWS", "first\n")
	for script, failure := range map[string]string{
		"cat ../project/draft":                          "No such file",
		"touch ../project/.git/hooks/pre-commit.sample": "Read-only",
	} {
		u.run("cd ../fix; lockrun --preset project -- " + script).fails(failure)
		u.run("cd ../fix; " + script).succeeds()
	}
	u.run("cd ../fix; lockrun --preset project -- git config core.editor planted; git config -l").succeeds().lacks("planted")
	u.run(u.nextBlock()).succeeds()
	u.wantFile("NEWS", "first\nFixed\n")
}

func runPostgreSQL(u *user) {
	if u.run("ls /usr/lib/postgresql/*/bin/initdb").Code != 0 {
		u.t.Skip("Debian's PostgreSQL is not installed; run scripts/setup test")
	}
	u.write("test.sql", "create table t as select generate_series(1, 100) n;\nselect sum(n) from t;\n")
	u.run(u.nextBlock()).succeeds("5050").isQuiet()
	if left := u.run("git status --short").Stdout; left != "?? test.sql\n" {
		u.t.Errorf("the server left files in the project: %q", left)
	}
}
