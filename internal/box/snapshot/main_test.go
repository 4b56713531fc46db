package snapshot

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/asowner"
	"github.com/lockrun/lockrun/test/testbed"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == asowner.Flag {
		if err := asowner.Serve(os.Args[2], os.Args[3]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

var must = testbed.Must

// tempDir returns a directory that has an empty one, "tree", in it.
func tempDir(t testing.TB) string {
	t.Helper()
	dir := testbed.TempDir(t)
	t.Cleanup(func() { must(t, asowner.Remove(dir)) })
	must(t, os.Mkdir(dir+"/tree", 0o755))
	return dir
}

func lstat(t testing.TB, path string) (stat unix.Stat_t) {
	t.Helper()
	must(t, unix.Lstat(path, &stat))
	return stat
}

// newBytes returns the size of the data that a snapshot shares with no other.
func newBytes(t testing.TB, snapshot string) (total int64) {
	t.Helper()
	entries, err := os.ReadDir(snapshot + "/data")
	must(t, err)
	for _, entry := range entries {
		if stat := lstat(t, snapshot+"/data/"+entry.Name()); stat.Nlink == 1 {
			total += stat.Size
		}
	}
	return total
}

// TestAsOrdinaryUser runs the other tests again as nobody.
func TestAsOrdinaryUser(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("the other tests already run as an ordinary user")
	}
	self := testbed.WriteFile(t, testbed.TempDir(t)+"/snapshot.test", testbed.ReadFile(t, "/proc/self/exe"), 0o755)
	asNobody := func(t *testing.T, cmd *exec.Cmd) {
		t.Parallel()
		cmd.Dir = "/"
		if outcome := testbed.Run(t, cmd); outcome.Code != 0 {
			t.Error(outcome.Stdout, outcome.Stderr)
		}
	}
	t.Run("with namespaces", func(t *testing.T) {
		cmd := exec.Command(self, "-test.run=^Test", "-test.short")
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		asNobody(t, cmd)
	})
	t.Run("without", func(t *testing.T) {
		cmd := exec.Command("sh", "-ec", `echo 0 >/proc/sys/user/max_user_namespaces
			exec setpriv --reuid 65534 --regid 65534 --clear-groups "$0" -test.run=^Test -test.short`, self)
		everyID := []syscall.SysProcIDMap{{Size: 65536}}
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: everyID, GidMappings: everyID, GidMappingsEnableSetgroups: true}
		asNobody(t, cmd)
	})
}
