package runtime_test

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/test/testbed"
)

// idle keeps a container running. It exits with 7 on SIGTERM.
const idle = `trap 'exit 7' TERM; sleep 1000 & echo ready; wait`

// bundle is a container's config and files, with a state directory of its own.
type bundle struct {
	specs.Spec
	t                      *testing.T
	id, dir, rootfs, state string
	// globals are lockrun's options before the subcommand, and env is added to its environment.
	globals, env []string
	// rewrite, if set, changes the text of config.json.
	rewrite func(string) string
}

var (
	defaultConfig string
	bundles       int
)

// newBundle returns the bundle that `lockrun spec` writes, changed to run a shell script without a terminal.
// Its cgroupsPath is empty, so its cgroups are created next to or beneath the tests' own.
func newBundle(t *testing.T, script string) *bundle {
	t.Helper()
	if !canRunContainers() {
		t.Skip("needs root or user namespaces")
	}
	bundles++
	dir := testbed.TempDir(t)
	b := &bundle{t: t, id: fmt.Sprintf("test-%d-%d", os.Getpid(), bundles), dir: dir, rootfs: dir + "/rootfs", state: dir + "/state"}
	if defaultConfig == "" {
		b.lockrun("spec", fmt.Sprintf("--rootless=%t", !isRoot)).ok()
		defaultConfig = testbed.ReadFile(t, dir+"/config.json")
	}
	testbed.Must(t, json.Unmarshal([]byte(defaultConfig), &b.Spec))
	b.Process.Terminal, b.Root.Readonly = false, false
	b.setNamespace(specs.NetworkNamespace, "")
	b.script(script)
	b.makeRootfs()
	t.Cleanup(func() {
		if _, err := os.Stat(b.state + "/" + b.id); err == nil {
			b.lockrun("delete", "--force", b.id).ok()
		}
	})
	return b
}

// makeRootfs links to one shared copy of busybox and adds only a few applets, because a full root for each test is slow in a guest.
func (b *bundle) makeRootfs() {
	shared := testbed.SharedDir(b.t) + "/busybox"
	if _, err := os.Stat(shared); err != nil {
		path, err := exec.LookPath("busybox")
		testbed.Must(b.t, err)
		testbed.WriteFile(b.t, shared, testbed.ReadFile(b.t, path), 0o755)
	}
	for _, dir := range []string{"bin", "dev", "proc", "sys", "tmp"} {
		testbed.Must(b.t, os.MkdirAll(b.rootfs+"/"+dir, 0o755))
	}
	b.file("/etc/passwd", "root:x:0:0::/root:/bin/sh\nguest:x:1234:1234::/home/guest:/bin/sh\n")
	testbed.Must(b.t, os.Link(shared, b.rootfs+"/bin/busybox"))
	for applet := range strings.FieldsSeq(`awk cat chmod cut echo env grep head hostname id ionice ip ln ls mkdir mknod
		mount mv readlink sh sleep stat stty touch true tty uname wc`) {
		b.link("busybox", "/bin/"+applet)
	}
}

//go:embed testdata/probe.c
var probeSource string

// withProbe adds /bin/probe, which makes the system calls that busybox cannot.
func (b *bundle) withProbe() *bundle {
	testbed.Must(b.t, os.Link(testbed.CompileC(b.t, probeSource), b.rootfs+"/bin/probe"))
	return b
}

func (b *bundle) script(script string) *bundle {
	b.Process.Args = []string{"sh", "-c", script}
	return b
}

// file writes a file in the root filesystem, and returns its path on the host.
func (b *bundle) file(inside, content string) string {
	return testbed.WriteFile(b.t, b.rootfs+inside, content, 0o644)
}

// link puts a symbolic link in the root filesystem, in place of whatever is there.
func (b *bundle) link(target, inside string) {
	testbed.Must(b.t, os.RemoveAll(b.rootfs+inside))
	testbed.Must(b.t, os.Symlink(target, b.rootfs+inside))
}

func (b *bundle) bind(source, destination string, options ...string) {
	b.Mounts = append(b.Mounts, specs.Mount{Source: source, Destination: destination, Options: append([]string{"rbind"}, options...)})
}

// dropMounts removes the mounts at and beneath a path.
func (b *bundle) dropMounts(path string) {
	b.Mounts = slices.DeleteFunc(b.Mounts, func(m specs.Mount) bool { return strings.HasPrefix(m.Destination+"/", path+"/") })
}

func (b *bundle) dropNamespace(kind specs.LinuxNamespaceType) {
	b.Linux.Namespaces = slices.DeleteFunc(b.Linux.Namespaces, func(n specs.LinuxNamespace) bool { return n.Type == kind })
}

func (b *bundle) setNamespace(kind specs.LinuxNamespaceType, path string) {
	b.dropNamespace(kind)
	b.Linux.Namespaces = append(b.Linux.Namespaces, specs.LinuxNamespace{Type: kind, Path: path})
}

// mapUsers gives root's container a user namespace whose ids start at 100000. An ordinary user's has one already.
func (b *bundle) mapUsers() {
	if isRoot {
		b.setNamespace(specs.UserNamespace, "")
		b.Linux.UIDMappings = []specs.LinuxIDMapping{{HostID: 100000, Size: 65536}}
		b.Linux.GIDMappings = b.Linux.UIDMappings
		testbed.Must(b.t, os.Chown(b.rootfs, 100000, 100000))
	}
}

func (b *bundle) grant(names ...string) {
	caps := b.Process.Capabilities
	caps.Bounding, caps.Effective, caps.Permitted = append(caps.Bounding, names...), append(caps.Effective, names...), append(caps.Permitted, names...)
}

func (b *bundle) resources() *specs.LinuxResources {
	if b.Linux.Resources == nil {
		b.Linux.Resources = &specs.LinuxResources{}
	}
	return b.Linux.Resources
}

// command writes config.json, and returns a command that runs lockrun in the bundle's directory.
func (b *bundle) command(args ...string) *exec.Cmd {
	if b.Version != "" {
		text := toJSON(b.t, b.Spec)
		if b.rewrite != nil {
			text = b.rewrite(text)
		}
		testbed.WriteFile(b.t, filepath.Join(b.dir, "config.json"), text, 0o644)
	}
	cmd := testbed.Lockrun(b.t, slices.Concat([]string{"--root", b.state}, b.globals, args)...)
	// The guest's systemd must not take a container's readiness for the tests' own.
	cmd.Dir, cmd.Env = b.dir, slices.Concat(cmd.Env, []string{"NOTIFY_SOCKET="}, b.env)
	return cmd
}

func (b *bundle) lockrun(args ...string) outcome {
	b.t.Helper()
	return finish(b.t, b.command(args...))
}

// run runs the container in the foreground.
func (b *bundle) run(flags ...string) outcome {
	b.t.Helper()
	return b.lockrun(slices.Concat([]string{"run"}, flags, []string{b.id})...)
}

// exec runs a script in the container.
func (b *bundle) exec(script string, flags ...string) outcome {
	b.t.Helper()
	return b.lockrun(slices.Concat([]string{"exec"}, flags, []string{b.id, "sh", "-c", script})...)
}

// detached runs a subcommand that leaves the container running with its output open. Read that with [bundle.output].
func (b *bundle) detached(args ...string) outcome {
	b.t.Helper()
	file, err := os.Create(b.dir + "/output")
	testbed.Must(b.t, err)
	defer file.Close()
	cmd := b.command(args...)
	cmd.Stdout, cmd.Stderr = file, file
	result := finish(b.t, cmd)
	result.Stderr = b.output()
	return result
}

func (b *bundle) output() string { return testbed.ReadFile(b.t, b.dir+"/output") }

func (b *bundle) create(flags ...string) outcome {
	b.t.Helper()
	return b.detached(slices.Concat([]string{"create"}, flags, []string{b.id})...)
}

// up starts the container in the background, and waits until its script has printed "ready".
func (b *bundle) up() *bundle {
	b.t.Helper()
	b.detached("run", "--detach", b.id).ok()
	b.awaitOutput("ready\n")
	return b
}

func (b *bundle) awaitOutput(text string) {
	b.t.Helper()
	testbed.WaitFor(b.t, "the output "+text, func() bool { return strings.Contains(b.output(), text) })
}

func (b *bundle) inspect() (state specs.State) {
	b.t.Helper()
	b.lockrun("state", b.id).decode(&state)
	return state
}

func (b *bundle) is(want specs.ContainerState) {
	b.t.Helper()
	equal(b.t, "status", b.inspect().Status, want)
}

func (b *bundle) awaitStop() {
	b.t.Helper()
	testbed.WaitFor(b.t, "the container to stop", func() bool { return b.inspect().Status == specs.StateStopped })
}

// isGone checks that the state directory is empty.
func (b *bundle) isGone() {
	b.t.Helper()
	isEmpty(b.t, b.state)
}
