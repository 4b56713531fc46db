package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// eachIsolation lists the modes that this host has.
func eachIsolation() []string {
	if lacksNamespaces() {
		return []string{"--isolation=landlock"}
	}
	return []string{"--isolation=auto", "--isolation=landlock"}
}

// installProgram links one of the test machine's programs into the caller's ~/.local/bin, and puts that on PATH.
func (c *caller) installProgram(name string) {
	c.t.Helper()
	path, err := exec.LookPath(name)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		c.t.Skipf("%s is not installed", name)
	}
	testbed.Must(c.t, os.Symlink(path, c.mkdir(c.home+"/.local/bin")+"/"+name))
	c.setenv("PATH", c.home+"/.local/bin:"+systemPath)
}

// installPython copies the system's Python to a prefix, with a module that only this one has.
func (c *caller) installPython(prefix string) (interpreter string) {
	c.t.Helper()
	c.outside(`set -e; name=$(basename "$(readlink -f /usr/bin/python3)"); mkdir -p ` + prefix + `/{bin,lib/$name}; cd ` + prefix + `
		cp /usr/bin/$name bin; ln -s $name bin/python3; ln -s $name bin/python; ln -s /usr/lib/$name/* lib/$name
		echo 'print("own Python")' > lib/$name/own.py`).exits(0)
	return prefix + "/bin/python3"
}

func (c *caller) wantUnreadable(paths []string, options ...string) {
	c.t.Helper()
	script := "for path in " + strings.Join(paths, " ") + "; do cat $path >/dev/null 2>&1 && echo $path; done; true"
	c.outside(script).prints(lines(paths...))
	c.inside(script, options...).prints("")
}

func TestRealUvKeepsAnUnactivatedVenv(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.installProgram("uv")
	version := strings.TrimSpace(c.outside(`python3 -c 'import platform; print(platform.python_version() + "-linux-" + platform.machine())'`).Stdout)
	managed := c.installPython(c.home + "/.local/share/uv/python/cpython-" + version + "-gnu")
	for project, python := range map[string]string{".": managed, "services/api": c.installPython(c.home + "/pythons/other")} {
		c.write(project+"/pyproject.toml", "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3.8'\n")
		c.outside("cd " + project + " && uv sync -q --offline --python " + python + " && echo 'import own' > $(echo .venv/lib/*/site-packages)/kept.py").exits(0)
	}
	project, run := c.dir, "uv run -q --offline python -m kept"
	c.dir = c.mkdir("src/deep")
	for _, mode := range eachIsolation() {
		c.inside(run, mode, "-w", project).prints("own Python\n").saysNothing()
		for _, network := range []string{"none", "host"} {
			c.inside("uv run -q --offline --managed-python python -m kept", mode, "-w", project, "--net", network).prints("own Python\n")
		}
		c.inside(run, mode, "--cow", project, "--apply", "always").prints("own Python\n")
		c.inside("cd ../../services/api && "+run, mode, "-w", project).prints("own Python\n")
		c.newBox(mode, "-w", project).exec("cd " + project + " && " + run).prints("own Python\n")
	}
	c.outside(run + " && cd ../../services/api && " + run).prints("own Python\nown Python\n")
	c.wantUnreadable([]string{c.write(c.home+"/.local/share/uv/credentials/credentials.toml", "")}, "-w", project)

	if !lacksNamespaces() {
		c.inside("true", "-w", project, "--hide", c.home+"/pythons").exits(0).says("uv may replace", "services/api/.venv")
	}
}

func TestVirtualEnvironmentInsideAScript(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	base := c.installPython(c.home + "/python")
	c.outside(base + " -m venv --without-pip .venv").exits(0)
	c.inside(".venv/bin/python -m own").prints("own Python\n")
	c.outside("rm -r .venv && " + base + " -m venv --without-pip --copies any-name").exits(0)
	c.write("Makefile", "all:\n\t@$(VENV)/bin/python -m own\n")
	for _, mode := range eachIsolation() {
		c.run(mode, "--", "make", "VENV=any-name").prints("own Python\n")
	}
	c.outside("rm -r any-name && " + base + " -m venv --without-pip tools/env").exits(0)
	c.write("Makefile", "all:\n\t@tools/env/bin/python -m own\n")
	c.run("--", "make").prints("own Python\n")
	c.wantUnreadable([]string{c.write(c.home+"/python/share/notes", ""), c.write(c.home+"/python/pip.conf", "")}, "-r", "tools/env")
}

func TestInactiveCondaEnvironment(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	prefix := c.home + "/miniforge3/envs/one"
	python := c.installPython(prefix)
	secrets := []string{c.write(prefix+"/.condarc", ""), c.write(prefix+"/conda-meta/state", ""), c.write(prefix+"/etc/conda/activate.d/env.sh", "")}
	c.write("Makefile", "all:\n\t@$(HOME)/miniforge3/envs/one/bin/python -m own\n")
	c.writeProgram("script", "#!"+python+"\nimport own\n")
	for _, mode := range eachIsolation() {
		for _, command := range [][]string{{python, "-m", "own"}, {"sh", "-c", "~/miniforge3/envs/one/bin/python -m own"}, {"make"}, {"./script"}} {
			c.run(append([]string{mode, "--"}, command...)...).prints("own Python\n")
		}
		c.inside(python+" -m own; cat "+strings.Join(secrets, " ")+" 2>&1 | wc -l", mode).prints("own Python\n3\n")
	}
	c.wantUnreadable([]string{strings.TrimSpace(c.outside("ls " + prefix + "/lib/*/own.py").Stdout)})

	if !lacksNamespaces() {
		c.newBox().do("exec", "--", python, "-m", "own").exits(127).says("-r (--read) " + prefix + "\n")
	}
	c.write(c.home+"/.conda/environments.txt", prefix+"\n")
	b := c.newBox()
	b.do("exec", "--", python, "-m", "own").prints("own Python\n")
	b.exec("cat " + strings.Join(secrets, " ") + " 2>&1 | wc -l").prints("3\n")
}

func TestPlantedVenvSharesNothingButAPython(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	private := c.home + "/private"
	python := c.writeProgram(private+"/bin/python3", "#!/bin/sh\n")
	secrets := []string{c.writeProgram(private+"/bin/deploy", "#!/bin/sh\n"), c.write(private+"/lib/key", ""), c.write(c.home+"/.ssh/key", "")}
	c.write(".venv/pyvenv.cfg", "home = "+private+"/bin\n")
	// An earlier sandbox could write another project too, and make it look like a Python.
	other := c.home + "/other"
	c.write("env/pyvenv.cfg", "home = "+other+"/bin\n")
	c.writeProgram(other+"/bin/python3", "")
	c.write(other+"/lib/python3.11/os.py", "")
	for link, target := range map[string]string{
		c.mkdir(".venv/bin") + "/python": python, c.path(".venv/bin/tool"): secrets[0], c.path("env/bin"): private + "/bin", other + "/include": c.home + "/.ssh",
	} {
		testbed.Must(t, os.Symlink(target, link))
	}
	c.wantUnreadable(secrets, "-w", ".")
	c.setenv("PATH", c.path(".venv/bin")+":"+c.path("env/bin")+":"+systemPath)
	c.wantUnreadable(secrets, "-w", ".")
}

func TestVenvWhosePythonIsAWrapperScript(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	python := c.writeProgram(c.home+"/python/bin/python3", "#!/bin/sh\necho wrapped\n")
	c.write(".venv/pyvenv.cfg", "home = "+filepath.Dir(python)+"\r\n")
	testbed.Must(t, os.Symlink(python, c.mkdir(".venv/bin")+"/python"))
	c.inside(".venv/bin/python").prints("wrapped\n")
}

func TestHiddenUvPythonsStayHidden(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.writeProgram(c.home+"/.local/bin/uv", "")
	c.setenv("PATH", c.home+"/.local/bin:"+systemPath)
	file := c.write(c.home+"/.local/share/uv/python/one/file", "text")
	for _, mode := range eachIsolation() {
		c.inside("cat "+file, mode, "-w", ".", "--net", "host").prints("text")
		c.inside("cat "+file, mode, "-w", ".", "--net", "host", "--hide", filepath.Dir(file)).hasStdout("")
	}
}
