package testbed

import (
	"os/exec"
	"testing"
)

// BusyboxTar returns the path of a tar of [Busybox]'s root filesystem, for `lockrun image import TAR NAME`.
// Its files are root's, and its /tmp is open to all.
func BusyboxTar(t testing.TB) string {
	t.Helper()
	root, path := Busybox(t), TempDir(t)+"/busybox.tar"
	script := `chmod 1777 "$1/tmp" && tar -C "$1" --owner=0 --group=0 --numeric-owner --sort=name -cf "$2" . && chmod 644 "$2"`
	if outcome := Run(t, exec.Command("sh", "-c", script, "sh", root, path)); outcome.Code != 0 {
		t.Fatal(outcome)
	}
	return path
}
