// Package mcp tests the built lockrun-mcp with the official clients. This file only starts test_*.py and client.mjs.
package mcp

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// tool returns the absolute path of something that scripts/setup installs.
func tool(t *testing.T, name string) string {
	path, err := filepath.EvalSymlinks("../../build/tools/" + name)
	if err != nil {
		t.Skipf("build/tools/%s is missing; run scripts/setup test", name)
	}
	path, err = filepath.Abs(path)
	testbed.Must(t, err)
	return path
}

// runClient runs a client's tests on the lockrun-mcp that is beside lockrun.
func runClient(t *testing.T, cmd *exec.Cmd) {
	t.Parallel()
	server, err := filepath.Abs(filepath.Dir(cmp.Or(os.Getenv("LOCKRUN_BIN"), "../../bin/lockrun")) + "/lockrun-mcp")
	testbed.Must(t, err)
	cmd.Env = append(os.Environ(), "LOCKRUN_MCP="+server, "LOCKRUN_HOME="+testbed.TempDir(t), "PYTHONDONTWRITEBYTECODE=1")
	if outcome := testbed.Run(t, cmd); outcome.Code != 0 {
		t.Errorf("status %d\n%s%s", outcome.Code, outcome.Stdout, outcome.Stderr)
	}
}

func TestWithThePythonClient(t *testing.T) {
	runClient(t, exec.Command(tool(t, "notebook")+"/bin/python", "-m", "pytest", "-q", "-p", "no:cacheprovider", "."))
}

func TestWithTheTypeScriptClient(t *testing.T) {
	dir := testbed.TempDir(t)
	testbed.Must(t, os.Symlink(tool(t, "mcp")+"/node_modules", dir+"/node_modules"))
	runClient(t, exec.Command("node", testbed.WriteFile(t, dir+"/client.mjs", testbed.ReadFile(t, "client.mjs"), 0o644)))
}
