package testbed

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// TempDir returns a directory for one test. Unlike that of [testing.T.TempDir], its path is short
// enough for a socket, has no links, and is open to other users.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := makeOpenDir()
	Must(t, err)
	t.Cleanup(func() {
		// lockrun may still be deleting a removed box in the background, in directories that only it can open.
		if !eventually(func() bool { err = os.RemoveAll(dir); return err == nil }) {
			t.Error(err)
		}
	})
	return dir
}

func makeOpenDir() (string, error) {
	dir, err := os.MkdirTemp("", "lockrun-test-")
	if err != nil {
		return "", err
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

// WriteFile writes a file with exactly this mode, and the directories above it. It returns the path.
func WriteFile(t testing.TB, path, content string, mode fs.FileMode) string {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	// A child forked meanwhile would hold the file open, and running it would fail with ETXTBSY.
	syscall.ForkLock.RLock()
	err := os.WriteFile(path, []byte(content), mode)
	syscall.ForkLock.RUnlock()
	Must(t, err)
	Must(t, os.Chmod(path, mode))
	return path
}

// ReadFile returns a file's content.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	Must(t, err)
	return string(content)
}

// Busybox makes a root filesystem for one test, from the static busybox on PATH. Its accounts are
// root, guest (1234:1234, also in the group staff, 50) and nobody.
func Busybox(t testing.TB) string {
	t.Helper()
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		t.Fatalf("%v; run scripts/setup test", err)
	}
	root := TempDir(t)
	WriteFile(t, root+"/bin/busybox", ReadFile(t, busybox), 0o755)
	for applet := range strings.FieldsSeq(Run(t, exec.Command(busybox, "--list")).Stdout) {
		if applet != "busybox" {
			Must(t, os.Symlink("busybox", root+"/bin/"+applet))
		}
	}
	for _, dir := range []string{"dev", "home", "home/guest", "proc", "root", "sys", "tmp"} {
		Must(t, os.Mkdir(root+"/"+dir, 0o755))
	}
	WriteFile(t, root+"/etc/passwd",
		"root:x:0:0::/root:/bin/sh\nguest:x:1234:1234::/home/guest:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n", 0o644)
	WriteFile(t, root+"/etc/group", "root:x:0:\nstaff:x:50:guest\nguest:x:1234:\nnogroup:x:65534:\n", 0o644)
	return root
}

var compiled sync.Map

// CompileC returns the path of a static program built from source. Tests that give the same source
// share one build, and must not change it.
func CompileC(t testing.TB, source string) string {
	t.Helper()
	path := fmt.Sprintf("%s/program-%.6x", SharedDir(t), sha256.Sum256([]byte(source)))
	compile, _ := compiled.LoadOrStore(source, sync.OnceValue(func() error {
		cc := exec.Command("gcc", "-static", "-D_GNU_SOURCE", "-Wall", "-Werror", "-o", path, "-x", "c", "-")
		cc.Stdin = strings.NewReader(source)
		if output, err := cc.CombinedOutput(); err != nil {
			return fmt.Errorf("gcc: %w\n%s", err, output)
		}
		return nil
	}))
	Must(t, compile.(func() error)())
	return path
}
