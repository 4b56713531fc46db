package runtime_test

// This file has a test for each published vulnerability of another runtime from which lockrun takes a rule.

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	dockerprofile "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// withHostMount calls lockrun in a mount namespace where source is bound on target.
func (b *bundle) withHostMount(source, target string, args ...string) outcome {
	cmd := b.command(args...)
	cmd.Path, cmd.Stdin = "/bin/sh", strings.NewReader("")
	cmd.Args = append([]string{"sh", "-c", `mount --bind "$1" "$2" && shift 2 && exec "$@"`, "sh", source, target}, cmd.Args...)
	cmd.SysProcAttr = &unix.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	return finish(b.t, cmd)
}

// CVE-2019-5736, CVE-2016-9962
func TestRuntimeIsOutOfReach(t *testing.T) {
	b := newBundle(t, idle)
	b.addHook("createRuntime", "true", nil) // which opens the process for a moment
	b.create().ok()
	if proc := fmt.Sprintf("/proc/%d/", b.inspect().Pid); !isRoot {
		_, err := os.Readlink(proc + "exe")
		equal(t, "closed to its own user", os.IsPermission(err), true)
	} else {
		b.exec("readlink /proc/1/exe").exits(1)
		seals, err := unix.FcntlInt(passing(t, proc+"exe").Fd(), unix.F_GET_SEALS, 0)
		testbed.Must(t, err)
		equal(t, "sealed against writes", seals&unix.F_SEAL_WRITE != 0, true)
		finish(t, exec.Command("find", "-L", proc+"fd", "-mindepth", "1", "-maxdepth", "1", "-type", "d")).prints("")
	}
	b.lockrun("start", b.id).ok()
	b.exec("readlink /proc/1/exe").prints("/bin/busybox")
	if result := b.lockrun("exec", b.id, "/proc/self/exe", "--version"); strings.Contains(result.Stdout, "lockrun") {
		t.Fatalf("the container ran lockrun's own file: %v", result.Outcome)
	}
}

// CVE-2024-21626
func TestNoDescriptorLeaks(t *testing.T) {
	b := newBundle(t, idle).up()
	exec := func(args ...string) outcome {
		cmd := b.command(append([]string{"exec"}, args...)...)
		cmd.ExtraFiles = []*os.File{passing(t, b.dir)}
		return finish(t, cmd)
	}
	b.exec("ls /proc/1/fd").prints("0 1 2")
	exec("--preserve-fds", "1", b.id, "ls", "/proc/self/fd/3/config.json").ok()
	exec(b.id, "sh", "-c", "ls /proc/$$/fd; true").prints("0 1 2")
	for fd := 3; fd < 9; fd++ {
		exec("--preserve-fds", "1", "--cwd", fmt.Sprint("/proc/self/fd/", fd), b.id, "true").fails("chdir")
	}
}

// CVE-2021-30465
func TestMountTargetStaysInsideTheRoot(t *testing.T) {
	b, outside := newBundle(t, ""), testbed.TempDir(t)
	testbed.WriteFile(t, b.dir+"/volume/file", "mounted", 0o644)
	b.link("../../../../.."+outside, "/link")
	b.bind("volume", "/link/target")
	b.script("cat " + outside + "/target/file").run().prints("mounted")
	isEmpty(t, outside)

	// Another container's view of a shared volume: it swaps a directory and a link without pause.
	b.link(outside, "/link")
	testbed.Must(t, os.Mkdir(b.rootfs+"/dir", 0o755))
	var swapper sync.WaitGroup
	defer swapper.Wait()
	done := make(chan struct{})
	defer close(done)
	swapper.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				_ = unix.Renameat2(unix.AT_FDCWD, b.rootfs+"/link", unix.AT_FDCWD, b.rootfs+"/dir", unix.RENAME_EXCHANGE)
				_ = unix.Nanosleep(&unix.Timespec{Nsec: 20_000}, nil)
			}
		}
	})
	for round := range rounds(32) {
		b.Mounts[len(b.Mounts)-1].Destination = fmt.Sprint("/link/target", round)
		b.script("true").run() // it may lose the race, and refuse
		isEmpty(t, outside)
	}
}

// CVE-2024-45310
func TestFilesAreCreatedOnlyInsideTheRoot(t *testing.T) {
	b, outside := newBundle(t, ""), testbed.TempDir(t)
	b.dropMounts("/dev")
	b.link(outside, "/dev")
	b.link(outside+"/file", "/etc/dangling")
	b.link(outside+"/cwd", "/work")
	b.bind("config.json", "/etc/dangling")
	b.Process.Cwd = "/work"
	b.script("ls "+outside).run().shows("cwd", "file", "null", "stdout")
	isEmpty(t, outside)
}

// CVE-2019-19921, CVE-2025-52881
func TestProcAndSysCannotBeRedirected(t *testing.T) {
	for _, kind := range []string{"proc", "sysfs"} {
		b, path := newBundle(t, "true"), "/"+strings.TrimSuffix(kind, "fs")
		b.dropMounts(path)
		b.Mounts = append(b.Mounts, specs.Mount{Destination: path, Type: kind, Source: kind, Options: []string{"ro"}})
		b.run().ok()
		b.link("/tmp", path)
		b.run().fails(path, "ordinary directory")
	}
	b := newBundle(t, "cat /real/sys/net/ipv4/ip_default_ttl")
	b.dropMounts("/proc")
	b.Mounts = append(b.Mounts, specs.Mount{Destination: "/real", Type: "proc", Source: "proc"})
	decoy := b.file("/proc/sys/net/ipv4/ip_default_ttl", "decoy")
	b.Linux.Sysctl = map[string]string{"net.ipv4.ip_default_ttl": "33"}
	b.run().prints("33")
	equal(t, "the image's file", testbed.ReadFile(t, decoy), "decoy")
}

func TestLinkCannotLeadAMountIntoProc(t *testing.T) {
	b := newBundle(t, "true")
	b.bind("rootfs/etc", "/link")
	b.link("/tmp", "/link")
	b.run().ok()
	b.link("/proc/sys", "/link")
	b.run().fails("inside /proc")
}

// CVE-2025-31133
func TestMaskIsTheNullDevice(t *testing.T) {
	needRoot(t)
	b := newBundle(t, "stat -c %t,%T /secret")
	b.file("/secret", "secret")
	b.Linux.MaskedPaths = []string{"/secret"}
	b.dropMounts("/dev")
	b.link("/etc/passwd", "/dev/null")
	b.run().fails("/dev/null") // stdin is the null device, and must stay one
	cmd := b.command("run", b.id)
	cmd.Stdin = strings.NewReader("")
	finish(t, cmd).prints("1,3")
	b.withHostMount(b.rootfs+"/etc/passwd", "/dev/null", "run", b.id).fails("/dev/null")
}

// CVE-2025-52565
func TestConsoleIsThePty(t *testing.T) {
	b := newBundle(t, "stat -L -c %t,%T /dev/console /proc/self/fd/0; stat -c %F /etc/passwd")
	b.Process.Terminal = true
	b.run().prints("88,0 88,0 regular file")

	devpts := b.Mounts[slices.IndexFunc(b.Mounts, func(m specs.Mount) bool { return m.Type == "devpts" })]
	b.dropMounts("/dev")
	b.file("/dev/pts/ptmx", "")
	b.link("/etc/passwd", "/dev/pts/0")
	b.run().fails("/dev/pts")

	b.Mounts = append(b.Mounts, devpts)
	b.link("/etc/passwd", "/dev/console")
	if result := b.run(); result.Code == 0 { // it may cover the link or refuse, but not follow it
		result.prints("88,0 88,0 regular file")
	} else {
		result.fails("/dev/console")
	}
}

// CVE-2022-29162
func TestNoInheritableCapabilityIsImplied(t *testing.T) {
	script := statusOf("CapInh|CapAmb")
	const none = "0000000000000000 0000000000000000"
	b := newBundle(t, script)
	b.run().prints(none)
	b.script(idle).up().exec(script, "--cap", "CAP_CHOWN").prints(none)

	b = newBundle(t, script)
	b.Process.Capabilities.Inheritable = []string{"CAP_KILL"}
	b.run().prints("0000000000000020 0000000000000000")
}

// CVE-2023-25809
func TestBorrowedCgroupsAreReadOnly(t *testing.T) {
	b := newBundle(t, `awk '$5 ~ "^/cgroups" {seen[substr($6, 1, 2)]} END {for (mode in seen) print mode}' /proc/self/mountinfo`)
	b.mapUsers()
	b.dropMounts("/sys/fs/cgroup")
	b.Mounts = append(b.Mounts, specs.Mount{Destination: "/cgroups", Type: "cgroup2", Source: "cgroup", Options: []string{"rw"}})
	b.setNamespace(specs.CgroupNamespace, "")
	b.run().prints("rw")
	b.dropNamespace(specs.CgroupNamespace)
	b.run().prints("ro")
}

// CVE-2021-43784
func TestFieldsAreCheckedWhole(t *testing.T) {
	b := newBundle(t, "echo ${#LONG}")
	b.Process.Env = append(b.Process.Env, "LONG="+strings.Repeat("x", 1<<16+1))
	b.run().prints("65537")
	for _, uid := range []string{"-1", "4294967296", `"root"`, "null"} {
		b.rewrite = func(text string) string { return strings.Replace(text, `"uid":0`, `"uid":`+uid, 1) }
		b.run().fails("process.user")
	}
	b.rewrite = nil
	b.script(idle).up()
	for _, user := range []string{"guest", "", "4294967296", "4294967295", "0:"} {
		b.exec("true", "--user", user).fails("user or group id")
	}
	for destination, words := range map[string]string{"/a\x00/b": "null byte", strings.Repeat("/long", 1<<14): "too long"} {
		b := newBundle(t, "true")
		b.bind("config.json", destination)
		b.run().fails(words)
	}
}

// CVE-2017-5226
func TestContainerCannotTypeOnTheCallersTerminal(t *testing.T) {
	b, term := newBundle(t, "probe type").withProbe(), testbed.NewTerminal(t)
	term.Start(exec.Command(b.rootfs+"/bin/probe", "type")).Wait()
	if strings.Contains(term.Expect("\n"), "EIO") {
		t.Skip("this kernel has TIOCSTI turned off")
	}
	equal(t, "the screen, without a container", term.Screen(), "x0\r\n")
	term = testbed.NewTerminal(t)
	term.Start(b.command("run", b.id)).Wait()
	if answer := term.Expect("\r\n"); answer != "EPERM" && answer != "EIO" {
		t.Fatalf("the screen shows %q", answer)
	}
}

func TestCallsNewerThanTheProfileGetENOSYS(t *testing.T) {
	b := newBundle(t, call(unix.SYS_GETSID, 0)+call(unix.SYS_LANDLOCK_ADD_RULE, 0)+call(1000, 0)).withProbe()
	profile, err := dockerprofile.GetDefaultProfile(&b.Spec)
	testbed.Must(t, err)
	for i := range profile.Syscalls {
		profile.Syscalls[i].Names = slices.DeleteFunc(profile.Syscalls[i].Names, func(name string) bool {
			return name == "getsid" || name == "landlock_add_rule"
		})
	}
	b.Linux.Seccomp = profile
	b.run().prints("EPERM EPERM ENOSYS")
}

// A read-only mount does not stop connect, so a single run must not see the host's sockets at all.
func TestHostSocketsAreNotShared(t *testing.T) {
	b, dir := newBundle(t, "").withProbe(), testbed.TempDir(t)
	listen(t, dir+"/socket")
	testbed.Must(t, os.Chmod(dir+"/socket", 0o777))
	b.bind(dir, "/shared", "ro")
	b.script("probe unix /shared/socket").run().prints("0")

	direct := testbed.Lockrun(t, "--", "rootfs/bin/probe", "unix", dir+"/socket")
	direct.Dir = b.dir
	finish(t, direct).prints("ENOENT")
}
