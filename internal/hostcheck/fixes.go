package hostcheck

import (
	"os"
	"strings"

	"github.com/opencontainers/cgroups/systemd"

	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/kernel"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// namespacesFix looks for what stands in the way, once a trial has shown that something does.
func namespacesFix(t trial) string {
	self, _ := os.Executable()
	appArmor := appArmorFix(self)
	label := textfile.Kernel("/proc/self/attr/apparmor/current")
	switch {
	case !kernel.IsAtLeast(5, 12): // it has no mount_setattr
		return "boot Linux 5.13 or later"
	case textfile.Kernel("/proc/sys/user/max_user_namespaces") == "0":
		return "sudo sysctl -w user.max_user_namespaces=15000"
	case os.Geteuid() != 0 && textfile.Kernel("/proc/sys/kernel/unprivileged_userns_clone") == "0":
		return "sudo sysctl -w kernel.unprivileged_userns_clone=1"
	case t.ProcMountFailed:
		return "parts of /proc are masked; for a container, add: --security-opt systempaths=unconfined"
	case strings.Contains(textfile.Kernel("/proc/self/status"), "\nSeccomp:\t2"):
		return "a seccomp filter is in force; for a container, add: " +
			"--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
	case textfile.Kernel("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
		return "AppArmor restricts user namespaces: " + appArmor
	case label != "" && label != "unconfined":
		return "the AppArmor profile " + label + " is in force: " + appArmor
	case t.PivotRootFailed:
		return "run from a root that is a real mount, not an initramfs or a chroot"
	}
	return "use a kernel with CONFIG_USER_NS, outside any chroot or sandbox that forbids namespaces"
}

// appArmorFix keeps the permission to a path that only root can write. pip and npm install elsewhere, and without the profile.
func appArmorFix(program string) string {
	const load = "sudo apparmor_parser -r /etc/apparmor.d/lockrun"
	if program == "/usr/bin/lockrun" || program == "/usr/local/bin/lockrun" {
		return "install lockrun's .deb; or make install, copy /usr/local/share/lockrun/apparmor/lockrun to /etc/apparmor.d/, and: " + load
	}
	return "use a copy that has a profile: sudo install " + display.QuoteShell(program) + " /usr/local/bin/lockrun && " +
		"echo 'abi <abi/4.0>, profile lockrun /usr/{,local/}bin/lockrun flags=(unconfined) { userns, }' | sudo tee /etc/apparmor.d/lockrun && " +
		load + " && export LOCKRUN_BIN=/usr/local/bin/lockrun"
}

func cgroupFix(limit string) string {
	switch {
	case !cgroups.IsUnified() && os.Geteuid() != 0:
		return "cgroup v1 cannot be delegated: boot with systemd.unified_cgroup_hierarchy=1, or run as root"
	case !systemd.IsRunningSystemd():
		return "start lockrun alone in a cgroup that the caller may write to, with the memory, pids and cpu controllers"
	case os.Geteuid() == 0:
		return "run under: systemd-run --scope -p Delegate=yes"
	case limit == "cpus":
		return "set Delegate=cpu memory pids for user@.service, and run under: systemd-run --user --scope -p Delegate=yes"
	}
	return "start the user's systemd (sudo loginctl enable-linger $USER), and run under: systemd-run --user --scope -p Delegate=yes"
}
