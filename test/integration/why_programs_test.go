package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// curedByFirstOption checks that a command fails, and succeeds with the first option that --why names, and with them all.
func (c *caller) curedByFirstOption(want string, args ...string) {
	c.t.Helper()
	e := c.why(args...)
	e.check(e.Code != 0 && e.firstOption() == want, "a failure, and %s first in %q", want, e.denied)
	c.paste(e.firstOption(), args...).exits(0)
	if e.options() != e.firstOption() {
		c.paste(e.options(), args...).exits(0)
	}
}

func TestWhyCuresVitest(t *testing.T) {
	skipIfShort(t)
	installed := filepath.Dir(testbed.Binary(t)) + "/../build/tools/vitest/node_modules"
	if _, err := os.Stat(installed); err != nil {
		t.Skip("vitest is not installed; run scripts/setup test")
	}
	c := newCaller(t)
	c.outside("cp -a " + installed + " .").exits(0)
	c.write("package.json", `{"scripts": {"test": "vitest run"}}`)
	c.write("vitest.config.mjs", "export default {}")
	c.write("sum.test.mjs", `import {expect, test} from "vitest"; test("sum", () => expect(1 + 1).toBe(2))`)
	c.curedByFirstOption("-w "+c.dir, "--", "npm", "test")
}

func TestWhyCuresGit(t *testing.T) {
	skipIfShort(t)
	needMounts(t)
	c := newCaller(t)
	main, linked := c.dir, c.home+"/linked"
	c.write("sub/file", "")
	c.write(c.home+"/.gitconfig", "[user]\nname = A\nemail = a@b.test\n")
	c.outside("git init -q && git add . && git commit -qm first && git worktree add -q ../linked").exits(0)
	c.curedByFirstOption("--repo "+main, "--", "git", "commit", "--allow-empty", "-m", "second")
	c.dir = main + "/sub"
	c.curedByFirstOption("-r "+main, "--", "git", "log")
	c.dir = linked
	c.curedByFirstOption("-r "+main+"/.git", "--", "git", "status")
	c.curedByFirstOption("-r "+main+"/.git", "--isolation=landlock", "--", "git", "status")
	c.curedByFirstOption("--repo "+linked, "-w", ".", "--", "git", "commit", "--allow-empty", "-m", "third")
	c.outside("git log -1 --format=%s").prints("third\n")

	hook := main + "/.git/hooks/pre-commit"
	c.why(shell("echo > "+hook, "--repo", ".")...).denies("write", hook, "").exits(2)
}

func TestWhyKeepsExposeForLast(t *testing.T) {
	skipIfShort(t)
	needMounts(t)
	c := newCaller(t)
	hidden, protected, outside := c.write(".env", "a"), c.write(".vscode/tasks.json", ""), c.write(c.top+"/outside", "b")
	options := []string{"-w", ".", "--hide", "**/.env", "--protect", ".vscode"}
	e := c.why(shell("cat .env "+outside, options...)...).denies("read", hidden, "--expose "+hidden)
	e.hasInStderr("warning: ").check(e.options() == "-r "+outside, "only the other option last")
	c.curedByFirstOption("--expose "+hidden, shell("cat .env", options...)...)
	c.curedByFirstOption("--expose "+filepath.Dir(protected), shell("echo > "+protected, options...)...)
}

func TestWhyCuresPostgreSQL(t *testing.T) {
	skipIfShort(t)
	needMounts(t)
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(installed) == 0 {
		t.Skip("Debian's PostgreSQL is not installed")
	}
	c := newCaller(t)
	c.curedByFirstOption("--tmpfs /var/run/postgresql", shell("PATH="+filepath.Dir(installed[0])+`:$PATH
		initdb -N -D /tmp/db > /dev/null && pg_ctl -w -D /tmp/db start && psql -c 'select 1' postgres`, "-u", "1000")...)
}
