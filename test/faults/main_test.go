// Package faults_test checks how lockrun behaves when system calls fail, the disk is full or descriptors run out.
package faults_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	dockerprofile "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/test/testbed"
)

// TestMain gives root a mount namespace of its own, for the tests' small disks.
func TestMain(m *testing.M) {
	const marker = "LOCKRUN_TEST_UNSHARED"
	if os.Geteuid() != 0 || os.Getenv(marker) != "" {
		testbed.Main(m)
		return
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), marker+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "tests in a new namespace:", err)
		os.Exit(1)
	}
}

var binaryCopy struct {
	sync.Once
	path string
}

// openBinary returns a copy of lockrun that every user can reach.
func openBinary(t *testing.T) string {
	binaryCopy.Do(func() {
		path := testbed.SharedDir(t) + "/open-lockrun"
		// Written by another process, or a test that forks meanwhile would hold it open for writing.
		testbed.Must(t, exec.Command("install", testbed.Binary(t), path).Run())
		binaryCopy.path = path
	})
	return binaryCopy.path
}

// site is a working directory and a data directory, for one test.
type site struct {
	t         *testing.T
	dir, home string
	// name is for a container or a box. Their cgroups are named after it.
	name string
	// shell, if set, is a script to run in place of lockrun. It gets the path of lockrun as $0.
	shell string
}

func newSite(t *testing.T) *site {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	t.Parallel()
	dir := testbed.TempDir(t)
	return &site{t: t, dir: dir, home: testbed.TempDir(t), name: filepath.Base(dir)}
}

// containerRoot is the site's --root. By default, all tests would share one directory.
func (s *site) containerRoot() string { return s.home + "/containers" }

// command returns a command that runs lockrun. NAME in an argument is replaced by the site's name.
func (s *site) command(args ...string) *exec.Cmd {
	cmd := exec.Command(openBinary(s.t))
	if s.shell != "" {
		cmd, args = exec.Command("sh"), append([]string{"-c", s.shell, cmd.Path}, args...)
	} else if cli.Runtime.Verb(args[0]) != nil || args[0] == "--log" {
		cmd.Args = append(cmd.Args, "--root", s.containerRoot())
	}
	for _, arg := range args {
		cmd.Args = append(cmd.Args, strings.ReplaceAll(arg, "NAME", s.name))
	}
	cmd.Dir, cmd.Env = s.dir, []string{"PATH=/usr/bin:/bin", "HOME=/nonexistent", "LOCKRUN_HOME=" + s.home}
	return cmd
}

// start sends the output to files, since a container that is left running would hold a pipe open.
func (s *site) start(cmd *exec.Cmd) (wait func() testbed.Outcome) {
	var files [2]*os.File
	for i := range files {
		var err error
		files[i], err = os.CreateTemp(testbed.SharedDir(s.t), "output")
		testbed.Must(s.t, err)
		defer files[i].Close()
	}
	cmd.Stdout, cmd.Stderr = files[0], files[1]
	process := testbed.Start(s.t, cmd)
	return func() testbed.Outcome {
		outcome := process.Wait()
		outcome.Stdout, outcome.Stderr = testbed.ReadFile(s.t, files[0].Name()), testbed.ReadFile(s.t, files[1].Name())
		return outcome
	}
}

// ok runs lockrun, which must succeed, and returns its output.
func (s *site) ok(args ...string) string {
	s.t.Helper()
	outcome := s.start(s.command(args...))()
	if outcome.Code != 0 {
		s.t.Fatal(outcome)
	}
	return outcome.Stdout
}

// bundle makes the working directory a bundle with every kind of protection.
func (s *site) bundle(script string) {
	s.ok("spec")
	var spec specs.Spec
	testbed.Must(s.t, json.Unmarshal([]byte(testbed.ReadFile(s.t, s.dir+"/config.json")), &spec))
	spec.Root.Path, spec.Process.Terminal, spec.Process.Args = testbed.Busybox(s.t), false, []string{"sh", "-c", script}
	spec.Process.User = specs.User{UID: 1234, GID: 1234, AdditionalGids: []uint32{50}}
	spec.Process.Rlimits = []specs.POSIXRlimit{{Type: "RLIMIT_CORE"}}
	spec.Annotations = map[string]string{"run.lockrun.policy": "write = ['/tmp']"}
	spec.Linux.Resources.Pids = &specs.LinuxPids{Limit: new(int64(64))}
	var err error
	spec.Linux.Seccomp, err = dockerprofile.GetDefaultProfile(&spec)
	testbed.Must(s.t, err)
	text, err := json.Marshal(spec)
	testbed.Must(s.t, err)
	testbed.WriteFile(s.t, s.dir+"/config.json", string(text), 0o644)
	s.t.Cleanup(func() { s.ok("delete", "--force", "NAME") })
}

// wantNoCgroup checks that no cgroup's name contains one of these words.
func wantNoCgroup(t *testing.T, words ...string) {
	t.Helper()
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		for _, word := range words {
			if err == nil && entry.IsDir() && strings.Contains(entry.Name(), word) {
				t.Error("left behind:", path)
			}
		}
		return nil
	})
}

// isOrderly reports whether lockrun failed with its own error messages, and did not crash.
func isOrderly(outcome testbed.Outcome) bool {
	for line := range strings.Lines(outcome.Stderr) {
		if !strings.HasPrefix(line, "lockrun: ") {
			return false
		}
	}
	return outcome.Code > 0 && outcome.Stderr != ""
}
