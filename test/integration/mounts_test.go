package integration

import (
	"slices"
	"strings"
	"testing"
)

// mountOptions returns the options of the topmost mount at each path in a sandbox.
func (c *caller) mountOptions(options ...string) map[string][]string {
	c.t.Helper()
	mounts := map[string][]string{}
	for line := range strings.Lines(c.inside("cat /proc/self/mountinfo", options...).exits(0).Stdout) {
		fields := strings.Fields(line)
		mounts[fields[4]] = strings.Split(fields[5], ",")
	}
	return mounts
}

// This reads the mount table, because no_new_privs and the seccomp filter would hide the loss of a flag from any action.
func TestMountsAreNosuidAndNodev(t *testing.T) {
	c := newCaller(t)
	written, copied := c.mkdir("written"), c.mkdir("copied")
	mounts := c.mountOptions("-w", written, "--cow", copied, "-m", "256M")
	for _, path := range []string{"/", "/usr", "/tmp", "/dev/shm", "/proc", "/sys/fs/cgroup", c.home, c.dir, written, copied} {
		if !slices.Contains(mounts[path], "nosuid") || !slices.Contains(mounts[path], "nodev") {
			t.Errorf("%s is mounted with %q", path, mounts[path])
		}
	}
	for path, options := range mounts {
		// In cgroup v1, a read-only tmpfs covers some earlier mounts that are still in the table.
		if strings.HasPrefix(path, "/sys/") && !slices.Contains(options, "ro") {
			t.Errorf("%s is mounted with %q", path, options)
		}
	}
}

func TestListOfKeysIsMasked(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	if c.outside("test -f /proc/keys").Code != 0 {
		t.Skip("this host has no keyrings, or masks the list itself")
	}
	c.inside("test -c /proc/keys").exits(0)
}

// A share on ramfs cannot be id-mapped, so the command stays the host's root, who owns these files.
func TestProcIsMaskedForTheHostsRoot(t *testing.T) {
	skipIfShort(t)
	needRoot(t)
	c := newCaller(t)
	dir := c.mkdir(c.top + "/ramfs")
	c.afterMounting("mount -t ramfs ramfs " + dir)
	c.outside("test -f /proc/vmallocinfo").exits(0)
	c.inside("test -c /proc/vmallocinfo", "-w", dir).exits(0)
	if options := c.mountOptions("-w", dir)["/proc/sys"]; !slices.Contains(options, "ro") {
		t.Errorf("/proc/sys is mounted with %q", options)
	}
}

// A custom profile may allow a nested user namespace, whose id map is written through /proc.
func TestRootCannotWriteToProcUnderACustomProfile(t *testing.T) {
	skipIfShort(t)
	needRoot(t)
	if landlockABI() == 0 {
		t.Skip("this kernel has no Landlock")
	}
	c := newCaller(t)
	const rename = "echo name > /proc/self/comm"
	c.inside(rename).exits(0)
	c.inside(rename, c.allowAll()...).fails("Permission denied")
}

// Such a mount would be writable, even in a read-only share.
func TestLaterMountOfTheHostStaysOutside(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.mkdir("later")
	c.afterMounting("mount --bind . .; mount --make-shared .; cd " + c.dir)
	// The reader lists the directory once the script has mounted a filesystem there.
	const script = `
coproc reader { "$@" sh -c 'echo ready; read line; echo "found: $(ls later)"'; }
exec 3<&${reader[0]} 4>&${reader[1]}
read line <&3; mount -t tmpfs tmpfs later; touch later/file; echo >&4; cat <&3`
	readWith := func(prefix string) outcome {
		t.Helper()
		return c.finish(c.program(slices.Concat(c.wrapper, []string{"bash", "-ec", "set -- " + prefix + script})...))
	}
	readWith("unshare --mount --propagation slave").prints("found: file\n")
	readWith("$LOCKRUN --").prints("found: \n")
}
