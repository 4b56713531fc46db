package install_test

import (
	"bufio"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/lockrun/lockrun/test/testbed"
)

// user has a home of their own, far from the checkout, and no lockrun on PATH.
type user struct {
	t       *testing.T
	project string
	env     []string
}

func newUser(t *testing.T) user {
	home := testbed.TempDir(t)
	project := filepath.Dir(testbed.WriteFile(t, home+"/project/package.json", "{}", 0o644))
	path := "/usr/bin:/bin"
	if node, err := exec.LookPath("node"); err == nil {
		path += ":" + filepath.Dir(node)
	}
	for _, dir := range filepath.SplitList(path) {
		if exists(dir + "/lockrun") {
			t.Skip("this host has a lockrun in", dir)
		}
	}
	return user{t, project, []string{
		"HOME=" + home, "PATH=" + path, "PIP_NO_INDEX=1", "UV_OFFLINE=1", "UV_PYTHON=/usr/bin/python3",
		"npm_config_offline=true", "npm_config_audit=false", "npm_config_update_notifier=false",
	}}
}

func (u user) command(args ...string) *exec.Cmd {
	cmd := exec.Command("env", args...) // it looks the program up on the user's PATH
	cmd.Dir, cmd.Env = u.project, u.env
	return cmd
}

// runs returns the output of a command that must succeed.
func (u user) runs(args ...string) string {
	u.t.Helper()
	outcome := testbed.Run(u.t, u.command(args...))
	if outcome.Code != 0 {
		u.t.Fatal(outcome)
	}
	return outcome.Stdout
}

func (u user) sees(want string, args ...string) {
	u.t.Helper()
	if got := u.runs(args...); !strings.Contains(got, want) {
		u.t.Errorf("%q printed %q, want %q", args, got, want)
	}
}

// getsMCP starts a server, and has it run one command.
func (u user) getsMCP(server ...string) {
	u.t.Helper()
	var stderr strings.Builder
	cmd := u.command(server...)
	cmd.Stderr = &stderr
	requests, err := cmd.StdinPipe()
	testbed.Must(u.t, err)
	stdout, err := cmd.StdoutPipe()
	testbed.Must(u.t, err)
	testbed.Must(u.t, cmd.Start())
	defer time.AfterFunc(testbed.Patience, func() { requests.Close() }).Stop() //nolint:errcheck // it only ends the server
	replies := bufio.NewScanner(stdout)
	fmt.Fprintln(requests, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`)
	replies.Scan()
	fmt.Fprintln(requests, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	fmt.Fprintln(requests, `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"run_command","arguments":{"command":"echo answer $((6 * 7))"}}}`)
	for replies.Scan() && !strings.Contains(replies.Text(), `"id":2`) {
	}
	reply := replies.Text()
	_ = requests.Close()
	if err := cmd.Wait(); err != nil || !strings.Contains(reply, "answer 42") {
		u.t.Errorf("%q: %v\nreply: %s\nstderr: %s", server, err, reply, &stderr)
	}
}

// hasBothPrograms checks that the commands in a directory are the static programs themselves, and that a file has the licence of each module in them.
func hasBothPrograms(t *testing.T, bin, licenceFile string) {
	t.Helper()
	doesTheMainJob(t, bin+"/lockrun")
	newUser(t).getsMCP(bin + "/lockrun-mcp")
	licences := testbed.ReadFile(t, licenceFile)
	for _, program := range []string{bin + "/lockrun", bin + "/lockrun-mcp"} {
		binary, err := elf.Open(program)
		testbed.Must(t, err)
		if binary.Section(".interp") != nil {
			t.Error(program, "is not static")
		}
		binary.Close()
		info, err := buildinfo.ReadFile(program)
		testbed.Must(t, err)
		for _, module := range info.Deps {
			if !strings.HasPrefix(module.Path, "github.com/lockrun/") && !strings.Contains(licences, "\n==== "+module.Path+"@"+module.Version+"\n") {
				t.Errorf("%s lacks the licence of %s", licenceFile, module.Path)
			}
		}
	}
	if !strings.Contains(licences, "GNU LESSER GENERAL PUBLIC LICENSE") {
		t.Error(licenceFile, "lacks the licence of glibc and libseccomp")
	}
}

func TestDist(t *testing.T) {
	t.Parallel()
	need(t, "dpkg")
	need(t, "npm")
	makeTarget(t, "build/generate")
	made := strings.Fields(output(t, repo+"/scripts/dist", testbed.Binary(t), runtime.GOARCH, testbed.TempDir(t)))
	tarball, deb, wheel, npm := made[0], made[1], made[2], made[3]
	version := strings.Fields(output(t, testbed.Binary(t), "--version"))[2]

	t.Run("tarball", func(t *testing.T) {
		t.Parallel()
		prefix := testbed.TempDir(t)
		output(t, "tar", "-C", prefix, "--strip-components=1", "-xf", tarball)
		hasBothPrograms(t, prefix+"/bin", prefix+"/share/doc/lockrun/copyright")
		newUser(t).sees(" "+version+"\n", prefix+"/bin/lockrun-mcp", "--version")
	})
	for abi, wantProfile := range map[string]bool{"3.0": false, "4.0": true} {
		t.Run("deb, with AppArmor "+abi, func(t *testing.T) {
			t.Parallel()
			root := testbed.TempDir(t)
			testbed.WriteFile(t, root+"/var/lib/dpkg/status", "", 0o644)
			testbed.WriteFile(t, root+"/etc/apparmor.d/abi/"+abi, "", 0o644)
			dpkg := []string{"dpkg", "--root", root, "--log=/dev/null", "--force-script-chrootless,not-root,bad-path"}
			output(t, append(dpkg, "--install", deb)...)
			hasBothPrograms(t, root+"/usr/bin", root+"/usr/share/doc/lockrun/copyright")
			if exists(root+"/etc/apparmor.d/lockrun") != wantProfile {
				t.Errorf("want the profile in place: %t", wantProfile)
			}
			output(t, append(dpkg, "--purge", "lockrun")...)
			if left := output(t, "find", root, "-mindepth", "1", "-name", "*lockrun*"); left != "" {
				t.Errorf("purging left\n%s", left)
			}
		})
	}
	t.Run("pip", func(t *testing.T) {
		t.Parallel()
		u := newUser(t)
		u.runs("python3", "-m", "venv", "--without-pip", "venv")
		u.runs("python3", "-m", "pip", "--python", "venv", "install", "--no-compile", wheel)
		u.sees("b'hello\\n'", "venv/bin/python", "-c", "import lockrun; print(lockrun.run(['echo', 'hello']).stdout)")
		found, _ := filepath.Glob(u.project + "/venv/lib/*/site-packages/lockrun-" + version + ".dist-info/LICENSE")
		if len(found) != 1 || strings.HasSuffix(wheel, "-any.whl") {
			t.Fatalf("want lockrun's version and licence, and a platform, in %s", wheel)
		}
		hasBothPrograms(t, u.project+"/venv/bin", filepath.Dir(found[0])+"/THIRD-PARTY-LICENSES")
	})
	t.Run("uvx", func(t *testing.T) {
		t.Parallel()
		uv, err := exec.LookPath("uv")
		if err != nil {
			t.Skip("uv is not installed")
		}
		newUser(t).getsMCP(uv, "tool", "run", "--from", wheel, "lockrun-mcp")
	})
	t.Run("npm", func(t *testing.T) {
		t.Parallel()
		u := newUser(t)
		u.runs("npm", "install", "--ignore-scripts", npm)
		u.sees("hello\n", "node", "--input-type=module", "-e", `import { run } from "lockrun"; process.stdout.write((await run(["echo", "hello"])).stdout)`)
		u.sees(version+" linux true\n", "node", "-p", `p = require("lockrun/package.json"); [p.version, p.os, p.cpu == process.arch].join(" ")`)
		u.sees("Apache License", "cat", "node_modules/lockrun/LICENSE")
		hasBothPrograms(t, u.project+"/node_modules/.bin", u.project+"/node_modules/lockrun/THIRD-PARTY-LICENSES")
		u.getsMCP("npx", "--no", "lockrun-mcp")
		newUser(t).getsMCP("npx", "--yes", "--package", npm, "lockrun-mcp")
	})
}
