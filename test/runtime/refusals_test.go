package runtime_test

import (
	"strings"
	"testing"

	"github.com/opencontainers/runc/libcontainer/apparmor"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestConfigIsRefusedByName(t *testing.T) {
	b := newBundle(t, "touch /ran")
	base := toJSON(t, b.Spec)
	for words, change := range map[string]func(){
		"Intel RDT":    func() { b.Linux.IntelRdt = &specs.LinuxIntelRdt{ClosID: "a"} },
		"windows":      func() { b.Windows = &specs.Windows{} },
		"ociVersion":   func() { b.Version = "2.0.0" },
		"process":      func() { b.Process = nil },
		"process.args": func() { b.Process.Args = nil },
		"process.cwd":  func() { b.Process.Cwd = "relative" },
		"NAME=VALUE":   func() { b.Process.Env = []string{"bare"} },
		"RLIMIT_NOPE":  func() { b.Process.Rlimits = []specs.POSIXRlimit{{Type: "RLIMIT_NOPE"}} },
		"ioPriority":   func() { b.Process.IOPriority = &specs.LinuxIOPriority{Class: "NOPE"} },
		"size=big": func() {
			b.Mounts = append(b.Mounts, specs.Mount{Destination: "/a", Type: "tmpfs", Options: []string{"size=big"}})
		},
		"rootfs":         func() { b.Root.Path = "missing" },
		"duplicated":     func() { b.Linux.Namespaces = append(b.Linux.Namespaces, b.Linux.Namespaces[0]) },
		"hostname":       func() { b.dropNamespace(specs.UTSNamespace) },
		"kernel.nope":    func() { b.Linux.Sysctl = map[string]string{"kernel.nope": "1"} },
		"time namespace": func() { b.Linux.TimeOffsets = map[string]specs.LinuxTimeOffset{"boottime": {}} },
		"personality":    func() { b.Linux.Personality = &specs.LinuxPersonality{Domain: "NOPE"} },
		"inside /proc":   func() { b.bind("rootfs/etc", "/proc/sys") },
		"SCMP_ACT_NOPE":  func() { b.filter(specs.LinuxSyscall{Names: []string{"read"}, Action: "SCMP_ACT_NOPE"}) },
		"defaultErrnoRet": func() {
			b.Linux.Seccomp = &specs.LinuxSeccomp{DefaultAction: specs.ActAllow, DefaultErrnoRet: new(uint(1))}
		},
		"[sync]: errnoRet": func() {
			b.filter(specs.LinuxSyscall{Names: []string{"sync"}, Action: specs.ActLog, ErrnoRet: new(uint(1))})
		},
		"run.lockrun.nope": func() { b.Annotations = map[string]string{"run.lockrun.nope": ""} },
	} {
		b.Spec = specs.Spec{}
		outcome{testbed.Outcome{Stdout: base}, t}.decode(&b.Spec)
		change()
		b.run().exits(1).says(words)
		b.isGone()
	}
	equal(t, "a program ran", exists(b.rootfs+"/ran"), false)
}

func TestWhatNeedsAMountNamespaceIsRefused(t *testing.T) {
	needRoot(t)
	b := newBundle(t, "true")
	b.dropNamespace(specs.MountNamespace)
	b.Mounts, b.Linux.MaskedPaths, b.Linux.ReadonlyPaths = nil, nil, nil
	b.run("--no-pivot").fails("no-pivot without a private MNT namespace")
	b.Linux.RootfsPropagation = "private"
	b.run().fails("propagation without a private MNT namespace")
	b.Root.Path = "/" // the propagation stays, so that this can never run on the machine's root
	b.run().fails("/ is not allowed")
	b.isGone()
}

func TestSELinuxLabelIsNotIgnored(t *testing.T) {
	b := newBundle(t, "true")
	b.Process.SelinuxLabel = "no:such:label"
	if result := b.run().fails(); !strings.Contains(strings.ToLower(result.Stderr), "selinux") {
		t.Fatal(result.Outcome)
	}
}

func TestMissingAppArmorProfileIsNamed(t *testing.T) {
	b := newBundle(t, "true")
	if b.Process.ApparmorProfile = "no-such-profile"; !apparmor.IsEnabled() {
		b.run().fails("AppArmor is disabled")
		return
	}
	b.run().fails("no-such-profile (profile not loaded)")
	b.Process.ApparmorProfile = "unconfined"
	b.run().ok()
}

func TestCommandIsRefusedByName(t *testing.T) {
	b := newBundle(t, "true")
	b.lockrun("checkpoint", b.id).fails("checkpoint", "not supported")
	b.lockrun("restore", b.id).fails("restore", "not supported")
	b.lockrun("update", "--l3-cache-schema", "L3:0=f", b.id).fails("Intel RDT")
	for _, id := range []string{"../up", "a/b", "..", "a b"} {
		b.lockrun("run", id).fails("invalid container ID")
	}
}

func TestConfigAsEditorsSaveIt(t *testing.T) {
	b := newBundle(t, "echo runs")
	b.rewrite = func(text string) string { return "\ufeff" + text + "\r\n" }
	b.run().prints("runs")
	b.rewrite = func(text string) string { return "\n\n" + strings.TrimSuffix(text, "}") + ",}" }
	b.run().fails("config.json: line 3")
	b.rewrite = func(text string) string { return strings.Replace(text, "maskedPaths", "maskedPath", 1) }
	b.run().prints("runs").says(`"maskedPath"`)
}

func TestMountLabelWithoutSELinuxWarns(t *testing.T) {
	if exists("/sys/fs/selinux/enforce") {
		t.Skip("this machine has SELinux")
	}
	b := newBundle(t, "true")
	b.Linux.MountLabel = "system_u:object_r:container_file_t:s0"
	b.run().ok().says("mountLabel is ignored")
}
