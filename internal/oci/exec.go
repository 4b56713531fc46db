package oci

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/cgroups"
	"github.com/lockrun/lockrun/internal/engine"
	"github.com/lockrun/lockrun/internal/landlock"
)

// ExecOptions are the flags of `exec`.
type ExecOptions struct {
	// Process, if set, is the whole process. Otherwise it is the container's own, changed by Edit.
	Process *Process
	Edit    func(*specs.Process) error
	// Subgroups names a child cgroup by controller, or under "" for all of them.
	Subgroups    map[string]string
	IgnorePaused bool
	Attachment
}

// Exec runs an additional process in the container, under its seccomp filter and Landlock rulesets.
// Unless it detaches, it waits and returns the exit status.
func (c *Container) Exec(options ExecOptions) (int, error) {
	signals, err := options.catchSignals(false)
	if err != nil {
		return 0, err
	}
	switch status := c.status(); {
	case status == statePaused && !options.IgnorePaused:
		return 0, errors.New("cannot exec in a paused container (use --ignore-paused to override)")
	case status == specs.StateStopped || status == specs.StateCreating:
		return 0, fmt.Errorf("cannot exec in a %s container", status)
	}
	config, err := c.config()
	if err != nil {
		return 0, err
	}
	filter := loadFilter(config.Linux.Seccomp, c.record.CacheDir)
	spec, rulesets, err := c.execProcess(config, options)
	if err != nil {
		return 0, err
	}
	if err := chooseGroups(&spec.User, config.Annotations); err != nil {
		return 0, err
	}
	attached, err := options.attach(spec, false)
	if err != nil {
		return 0, err
	}
	process, err := c.join(spec, attached.files, options.Subgroups)
	if errors.Is(err, unix.EPERM) && c.dir.has(createdFile) {
		return 0, fmt.Errorf("%w (only root can enter a container before it has started)", err)
	} else if err != nil {
		return 0, err
	}

	err = func() error {
		if !c.record.NoNewKeyring {
			process.JoinKeyring(keyringName(c.record.ID))
		}
		attached.openTerminal(process, spec, false)
		process.ChownOutputFiles(spec.User.UID)
		process.Tune(spec, config.Linux, spec.ExecCPUAffinity)
		program, err := process.Confine(spec, rulesets)
		if err != nil {
			return err
		}
		loaded, err := filter()
		if err != nil {
			return err
		}
		if err := attached.reportPid(process.Pid); err != nil {
			return err
		}
		return process.Exec(program, guardPorts(loaded, rulesets), c.seccompAgent(config.Linux.Seccomp, specs.StateRunning, process.Pid))
	}()
	if err != nil {
		attached.removePidFile()
		process.Abort()
		attached.close()
		return 0, fmt.Errorf("unable to start container process: %w", err)
	}
	if options.Detach {
		return 0, nil
	}
	return attached.wait(process.Pid, signals, func() {}), nil
}

// execProcess returns the process to run, and the rulesets that apply to it: the container's and its own.
func (c *Container) execProcess(config *config, options ExecOptions) (*specs.Process, []*landlock.Ruleset, error) {
	var rulesets []*landlock.Ruleset
	if _, err := c.dir.load(rulesetsFile, &rulesets); err != nil {
		return nil, nil, err
	}
	first := config.Spec.Process
	if options.Process == nil {
		return first, rulesets, options.Edit(first)
	}
	// A field that is left out takes the container's value, so that the process is not left unconfined.
	p := &options.Process.Process
	p.Capabilities = cmp.Or(p.Capabilities, first.Capabilities)
	p.ApparmorProfile = cmp.Or(p.ApparmorProfile, first.ApparmorProfile)
	p.SelinuxLabel = cmp.Or(p.SelinuxLabel, first.SelinuxLabel)
	p.OOMScoreAdj = cmp.Or(p.OOMScoreAdj, first.OOMScoreAdj)
	p.Scheduler = cmp.Or(p.Scheduler, first.Scheduler)
	p.IOPriority = cmp.Or(p.IOPriority, first.IOPriority)
	p.ExecCPUAffinity = cmp.Or(p.ExecCPUAffinity, first.ExecCPUAffinity)
	p.User.Umask = cmp.Or(p.User.Umask, first.User.Umask)
	if len(p.Rlimits) == 0 {
		p.Rlimits = first.Rlimits
	}
	own, err := options.Process.ruleset(c.events)
	if own != nil {
		rulesets = append(rulesets, own)
	}
	return p, rulesets, err
}

func (c *Container) join(spec *specs.Process, files []int, subgroups map[string]string) (*engine.Process, error) {
	dirs, err := c.cgroup.Subgroups(subgroups, c.process.Pid)
	if err != nil {
		return nil, err
	}
	pidfd, err := c.process.open()
	if err != nil {
		return nil, err
	}
	defer unix.Close(pidfd)
	cgroup := engine.Cgroup{Dirs: dirs}
	if cgroups.IsNearPidsLimit(dirs[""]) { // CLONE_INTO_CGROUP would briefly need room for two processes
		cgroup.Attach = func(pid int) (map[string]string, error) { return dirs, cgroups.Enter(dirs, pid) }
	}
	return engine.Join(engine.JoinOptions{
		Pid: c.process.Pid, Pidfd: pidfd, Root: c.record.Rootfs,
		Process: spec, Files: files, Cgroup: cgroup, Events: c.events,
	})
}
