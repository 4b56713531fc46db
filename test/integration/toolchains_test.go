package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

const whichPython = `python3 -c 'import sys; print(sys.executable, sys.prefix, sys.version)'`

func (c *caller) wantSameInside(script string) {
	c.t.Helper()
	c.inside(script).prints(c.outside(script).exits(0).Stdout)
}

func TestPython(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ program, want string }{
		"multiprocessing": {"import multiprocessing; print(multiprocessing.Pool(2).map(abs, [-1]))", "[1]\n"},
		"asyncio":         {"import asyncio; print(asyncio.run(asyncio.to_thread(int)))", "0\n"},
		"openpty":         {"import os; m, s = os.openpty(); os.write(m, b'x\\n'); print(os.read(s, 1), os.ttyname(s)[:9])", "b'x' /dev/pts/\n"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCaller(t)
			c.write("script.py", test.program)
			c.run("--", "python3", "script.py").prints(test.want).saysNothing()
		})
	}
}

func TestAccountMatchesHome(t *testing.T) {
	newCaller(t).inside(`[ "$(getent passwd "$(id -u)" | cut -d: -f6)" = "$HOME" ]`).exits(0)
}

func TestRenameAcrossDirectories(t *testing.T) {
	if landlockABI() == 1 {
		t.Skip("Landlock ABI 1 refuses every such rename")
	}
	c := newCaller(t)
	for _, network := range []string{"none", "host"} {
		c.run(python(`
import os
for top in ".", os.environ.get("TMPDIR", "/tmp"):
    os.chdir(top); os.mkdir("d"); open("a", "w"); os.rename("a", "d/a"); os.remove("d/a"); os.rmdir("d")`, "-w", ".", "--net", network)...).exits(0)
	}
}

func TestVirtualEnvironment(t *testing.T) {
	c := newCaller(t)
	venv := c.home + "/envs/one"
	c.outside("python3 -m venv --without-pip " + venv + " && echo 'print(42)' > $(echo " + venv + "/lib/*/site-packages)/installed.py").exits(0)
	c.run("-r", venv, "--", venv+"/bin/python", "-m", "installed").prints("42\n")

	c.setenv("PATH", venv+"/bin:"+systemPath)
	c.wantSameInside(whichPython)
	c.run("--", "python3", "-m", "installed").prints("42\n")
	c.inside("touch " + venv + "/file").fails("Read-only")
	c.run("--", "sh", "-lc", "which python3").prints(venv + "/bin/python3\n")
	c.run("--", "bash", "-lc", "which python3").prints(venv + "/bin/python3\n")
}

func TestShimsFollowAVersionFileAboveTheWorkingDirectory(t *testing.T) {
	c := newCaller(t)
	manager := c.home + "/.pyenv"
	c.writeProgram(manager+"/shims/python3", "#!/bin/sh\nexec "+manager+"/libexec/pick \"$@\"\n")
	c.writeProgram(manager+"/libexec/pick", `#!/bin/sh
dir=$PWD
while [ "$dir" ] && [ ! -f "$dir/.python-version" ]; do dir=${dir%/*}; done
exec `+manager+`/versions/$(cat "$dir/.python-version" || cat `+manager+`/version)/bin/python3 "$@"
`)
	for _, version := range []string{"global", "local"} {
		c.writeProgram(manager+"/versions/"+version+"/bin/python3", "#!/bin/sh\necho "+version+"\n")
	}
	c.write(manager+"/version", "global\n")
	c.setenv("PATH", manager+"/shims:"+systemPath)
	c.run("--", "python3").prints("global\n")

	c.write(".python-version", "local\n")
	beside := c.write("secret", "")
	c.dir = c.mkdir("src/deep")
	c.run("--", "python3").prints("local\n")
	c.inside("cat " + beside).fails("No such file")
}

// useOwnAccount gives the caller the real PATH and HOME of whoever runs the tests, if a program is installed there.
func (c *caller) useOwnAccount(program string) {
	c.t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		c.t.Skipf("%s is not installed", program)
	}
	c.env = append(os.Environ(), "LOCKRUN_HOME="+c.top+"/data")
}

func TestRealPyenv(t *testing.T) {
	c := newCaller(t)
	c.useOwnAccount("pyenv")
	c.wantSameInside(whichPython)
	versions := strings.Fields(c.outside("pyenv versions --bare --skip-aliases | grep '^3' | head -n 1").Stdout)
	if len(versions) == 0 {
		return
	}
	c.write(c.home+"/.python-version", versions[0]+"\n")
	c.wantSameInside(whichPython)

	c.outside("python3 -m venv --without-pip .venv").exits(0)
	c.setenv("PATH", systemPath)
	c.run("--", ".venv/bin/python", "-V").prints(c.outside(".venv/bin/python -V").Stdout)
}

func TestRealRustup(t *testing.T) {
	c := newCaller(t)
	c.useOwnAccount("rustup")
	c.wantSameInside("rustc --version && cargo --version && rustc --print sysroot")
	c.write("main.rs", `fn main() { println!("hello") }`)
	c.inside("rustc -o ~/main main.rs && ~/main").prints("hello\n")
}

func TestToolchainsBringNoSecrets(t *testing.T) {
	c := newCaller(t)
	path := systemPath
	for _, dir := range []string{"/.cargo/bin", "/.local/bin", "/bin"} {
		c.writeProgram(c.home+dir+"/tool", "#!/bin/sh\necho "+dir+"\n")
		path = c.home + dir + ":" + path
	}
	c.setenv("PATH", path+":"+c.home)
	c.inside("tool; ~/.local/bin/tool; ~/.cargo/bin/tool").prints("/bin\n/.local/bin\n/.cargo/bin\n")
	for _, secret := range []string{"/.cargo/credentials.toml", "/.local/share/keyrings/login", "/.netrc"} {
		c.inside("cat " + c.write(c.home+secret, "")).fails("No such file")
	}
}

func TestLinkPlantedOnThePathSharesNothing(t *testing.T) {
	c := newCaller(t)
	secret := c.write(c.top+"/private/secret", "text")
	testbed.Must(t, os.Symlink(c.top+"/private", c.mkdir("node_modules")+"/.bin"))
	testbed.Must(t, os.Symlink(c.dir, c.top+"/alias"))
	for _, project := range []string{c.dir, c.top + "/alias"} {
		c.setenv("PATH", project+"/node_modules/.bin:"+systemPath)
		c.inside("cat " + secret).fails("No such file")
	}
	c.setenv("PATH", c.top+"/private:"+systemPath)
	c.inside("cat " + secret).prints("text")
}

func TestShellTools(t *testing.T) {
	c := newCaller(t)
	c.inside(`echo a b | awk '{ print $2 }'`).prints("b\n")
	c.run("--", "bash", "-c", "cat <(echo x); cat <<< y").prints("x\ny\n")
}

func TestMakeAndC(t *testing.T) {
	c := newCaller(t)
	c.write("hello.c", "int puts(const char *);\nint main(void) { puts(\"hello\"); }\n")
	c.write("Makefile", ".SILENT:\ntest: hello\n\t./hello\nhello: hello.c\n\tcc -o $@ $<\n")
	c.run("-w", ".", "-m", "512M", "--pids", "64", "-t", "100", "--", "make", "test").prints("hello\n").saysNothing()
	c.outside("./hello").prints("hello\n")
}

func TestGoBuild(t *testing.T) {
	c := newCaller(t)
	goTool, err := exec.LookPath("go")
	if err != nil {
		t.Skip("this user has no Go")
	}
	c.setenv("PATH", filepath.Dir(goTool)+":"+systemPath)
	c.write("go.mod", "module example\n")
	if testing.Short() {
		c.write("tiny.go", "package tiny\n\nfunc One() int { return 1 }\n")
		c.inside("go build -o tiny.a .", "-w", ".", "-m", "512M").exits(0)
		c.outside("head -c 7 tiny.a").prints("!<arch>")
		return
	}
	c.write("main.go", "package main\n\nfunc main() { println(\"hello\") }\n")
	c.inside("go build -o ~/hello . && ~/hello 2>&1").prints("hello\n")
}

func TestGitCommit(t *testing.T) {
	c := newCaller(t)
	c.write(c.home+"/.gitconfig", "[user]\n\tname = A Tester\n\temail = tester@example.com\n[http]\n\textraHeader = secret\n")
	c.write("file", "text")
	c.inside("git init -q && git add . && git commit -qm first && git config http.extraHeader", "-w", ".").exits(1).hasStdout("")
	c.outside("git log --format='%an %s'").prints("A Tester first\n")
	c.inside("git status --short && git log --format=%s").prints("first\n")

	gitDir := c.path(".git")
	c.outside("git worktree add -q ../linked").exits(0)
	c.dir = c.home + "/linked"
	testbed.WriteFile(t, c.path("file"), "changed", 0o644)
	c.inside("git commit -qam second", "-w", ".", "-w", gitDir).exits(0)
	c.outside("git log --format=%s").prints("second\nfirst\n")
}
