// Package recipes runs the commands of docs/recipes.md, as that page spells them, with the real programs.
// Start with [forEachUser].
package recipes

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

const (
	// isolatedVariable is set once the tests are in their own namespaces.
	isolatedVariable = "LOCKRUN_TEST_ISOLATED"
	// The mock APIs' addresses are reserved for documentation, and lockrun takes them for public ones.
	anthropicAddress = "203.0.113.10"
	openAIAddress    = "203.0.113.11"
	// toolsDir has lockrun and a prefix for each of build/tools' npm packages, where every user can read them.
	toolsDir = "/media"
)

// isolate takes lockrun, build/tools and then the command to run.
const isolate = `
ip link set lo up
ip address add ` + anthropicAddress + ` dev lo
ip address add ` + openAIAddress + ` dev lo
cd "$2"
exec 3<"$1"
mount -n -t tmpfs -o mode=755 tools ` + toolsDir + `
install -D /dev/fd/3 ` + toolsDir + `/lockrun/bin/lockrun
exec 3<&-
for tool in */node_modules; do
	[ -d "$tool" ] || continue
	prefix=` + toolsDir + `/${tool%/*}
	mkdir -p "$prefix/lib/node_modules" "$prefix/bin"
	mount -n --no-canonicalize --bind "$tool" "$prefix/lib/node_modules"
	for program in "$tool"/.bin/*; do ln -s "../lib/node_modules/.bin/${program##*/}" "$prefix/bin"; done
done
printf '127.0.0.1 localhost\n` + anthropicAddress + ` api.anthropic.com\n` + openAIAddress + ` api.openai.com\n' > ` + toolsDir + `/hosts
mount -n --bind ` + toolsDir + `/hosts /etc/hosts
cd "$OLDPWD"
shift 2
exec "$@"`

// TestMain starts the tests again in a network namespace that holds only their own servers. No program can
// then reach a real host, and the page's ports are free.
func TestMain(m *testing.M) {
	if os.Getenv(isolatedVariable) != "" {
		testbed.Main(m)
	} else if err := restartIsolated(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func restartIsolated() error {
	binary := os.Getenv("LOCKRUN_BIN")
	if binary == "" {
		binary = "../../bin/lockrun"
	}
	binary, err := filepath.Abs(binary)
	if err != nil {
		return err
	}
	for _, path := range []string{binary, "../../build/tools"} {
		if _, err := os.Stat(path); err != nil {
			return fmt.Errorf("%w; run make build and scripts/setup test", err)
		}
	}
	unshare, err := exec.LookPath("unshare")
	if err != nil {
		return err
	}
	args := []string{unshare, "--net", "--mount"}
	if os.Geteuid() != 0 {
		args = append(args, "--map-current-user", "--keep-caps")
	}
	args = slices.Concat(args, []string{"sh", "-ec", isolate, "sh", binary, "../../build/tools"}, os.Args)
	return syscall.Exec(unshare, args, append(os.Environ(), isolatedVariable+"=1"))
}
