package cgroups

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	systemdbus "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"github.com/opencontainers/cgroups/systemd"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

const (
	systemdTimeout = 30 * time.Second
	// attachGrace is how long systemd gets to act on the request of a lockrun that has been killed.
	attachGrace = 3 * time.Second
)

// belongsToSystemd reports whether a cgroup is one that systemd manages and has not delegated. Nothing else may
// make a child there: systemd can take the child's controllers away at any time, and its limits with them.
func belongsToSystemd(dir string) bool {
	if !systemd.IsRunningSystemd() {
		return false
	}
	switch name := filepath.Base(dir); filepath.Ext(name) {
	case ".slice":
		return true
	case ".service": // user@.service is delegated, but to another systemd
		return strings.HasPrefix(name, "user@") || !isDelegated(dir, "Service")
	case ".scope":
		return !isDelegated(dir, "Scope")
	}
	return dir == mountPoint
}

// isDelegated reports whether the unit that has a cgroup has Delegate=.
func isDelegated(dir, unitType string) bool {
	for _, mark := range []string{"user.delegate", "trusted.delegate"} {
		if _, err := unix.Getxattr(dir, mark, nil); err == nil {
			return true
		}
	}
	if uid := os.Geteuid(); uid == 0 {
		return false
	} else if !strings.HasPrefix(dir, userManager(uid)+"/") { // the system's systemd hands a cgroup over for no other reason
		return canManage(dir)
	}
	// A user's systemd owns all its cgroups alike, and older ones leave no mark.
	ctx, cancel := context.WithTimeout(context.Background(), systemdTimeout)
	defer cancel()
	conn, err := connectToSystemd(ctx)
	if err != nil {
		return false
	}
	defer conn.Close()
	delegate, err := conn.GetUnitTypePropertyContext(ctx, filepath.Base(dir), unitType, "Delegate")
	return err == nil && delegate.Value.Value() == true
}

func (g *Group) scopeName() string { return "run-" + g.name + ".scope" }

// startScope asks systemd (for an ordinary user, the user's own) for a delegated scope in the caller's slice.
// It returns the scope's directory, or "". systemd removes the scope once it is empty.
func (g *Group) startScope(own string, controllers []string) (string, preparation) {
	slice, anchor := sliceFor(own, os.Geteuid())
	if !systemd.IsRunningSystemd() || !mayLeave(own, anchor) {
		return "", ready
	}
	unit := g.scopeName()
	leaf := filepath.Join(anchor, unit, "holder")
	holder, err := startHolder(leaf)
	if err != nil {
		return "", ready
	}
	if !canManage(anchor) { // from a login session, lockrun can put the sandbox in the scope only once it is there itself
		defer holder.Dismiss()
		return moveToScope(unit, slice, controllers, uint32(os.Getpid()), uint32(holder.Pid())), vacate
	}
	// lockrun itself stays in the caller's unit, so that stopping that unit still ends the sandbox.
	scope := moveToScope(unit, slice, controllers, uint32(holder.Pid()))
	if scope != filepath.Dir(leaf) || unix.Mkdir(leaf, 0o755) != nil || write(leaf, "cgroup.procs", holder.Pid()) != nil {
		holder.Dismiss()
		return "", ready
	}
	g.scopeHolder = holder
	enable(scope, controllers)
	return scope, ready
}

// startHolder starts the idle process that a scope needs. If lockrun is killed before leaf exists, the holder lingers:
// systemd never removes a scope whose processes were already dead when it attached them.
func startHolder(leaf string) (*nsexec.Janitor, error) {
	return nsexec.StartJanitor(func(p *nsexec.Plan) {
		p.Call(unix.SYS_FACCESSAT, unix.AT_FDCWD, leaf, unix.F_OK).Branch(nil, func() {
			p.Call(unix.SYS_NANOSLEEP, nsexec.Value(p, unix.NsecToTimespec(int64(attachGrace))), 0)
		}, unix.ENOENT)
	})
}

// moveToScope starts a scope with some processes, and returns its directory or "". The cgroups library
// can start one too, but it then enables every controller in systemd's cgroups above the scope.
func moveToScope(unit, slice string, controllers []string, pids ...uint32) string {
	ctx, cancel := context.WithTimeout(context.Background(), systemdTimeout)
	defer cancel()
	conn, err := connectToSystemd(ctx)
	if err != nil {
		return ""
	}
	defer conn.Close()
	done := make(chan string, 1)
	if _, err := conn.StartTransientUnitContext(ctx, unit, "fail", []systemdbus.Property{
		systemdbus.PropDescription("lockrun sandbox"), systemdbus.PropSlice(slice), systemdbus.PropPids(pids...),
		{Name: "DelegateControllers", Value: dbus.MakeVariant(controllers)},
		{Name: "TasksMax", Value: dbus.MakeVariant(^uint64(0))}, // the default could be below the sandbox's own limit
		{Name: "DefaultDependencies", Value: dbus.MakeVariant(false)},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}, done); err != nil {
		return ""
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
	if path := parsePaths(read(fmt.Sprint("/proc/", pids[0]), "cgroup"))[""]; filepath.Base(path) == unit {
		return filepath.Join(mountPoint, path)
	}
	return ""
}

func connectToSystemd(ctx context.Context) (*systemdbus.Conn, error) {
	uid := os.Geteuid()
	if uid == 0 {
		return systemdbus.NewWithContext(ctx)
	}
	// A caller such as an MCP client passes on few variables, so a process of the user's systemd does not depend on them.
	address, err := fmt.Sprintf("unix:path=/run/user/%d/bus", uid), error(nil)
	if !strings.HasPrefix(mountPoint+ownPaths()[""], userManager(uid)+"/") {
		if address, err = systemd.DetectUserDbusSessionBusAddress(); err != nil {
			return nil, err
		}
	}
	return systemdbus.NewConnection(func() (*dbus.Conn, error) {
		return dbus.Connect(address, dbus.WithContext(ctx), dbus.WithAuth(dbus.AuthExternal(fmt.Sprint(uid))))
	})
}

// userManager returns the cgroup of a user's own systemd.
func userManager(uid int) string {
	return fmt.Sprintf("%s/user.slice/user-%d.slice/user@%[2]d.service", mountPoint, uid)
}

// sliceFor returns the systemd slice for a new scope, and the lowest cgroup that contains both that scope and own.
func sliceFor(own string, uid int) (slice, anchor string) {
	slice, anchor = "-.slice", mountPoint
	switch manager := userManager(uid); {
	case uid == 0:
	case strings.HasPrefix(own, manager+"/"):
		anchor = manager
	case strings.HasPrefix(own, filepath.Dir(manager)+"/"):
		return "app.slice", filepath.Dir(manager)
	default:
		return "app.slice", mountPoint
	}
	for part := range strings.SplitSeq(strings.TrimPrefix(own, anchor+"/"), "/") {
		if !strings.HasSuffix(part, ".slice") {
			break
		}
		slice, anchor = part, filepath.Join(anchor, part)
	}
	return slice, anchor
}
