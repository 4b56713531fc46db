package nsexec

import "golang.org/x/sys/unix"

// Janitor is a process that cleans up after lockrun if lockrun dies before it can.
type Janitor struct {
	executor *Executor
	pid      int
}

// StartJanitor starts a janitor that runs the steps added by cleanUp once this process is gone.
func StartJanitor(cleanUp func(p *Plan)) (*Janitor, error) {
	executor, pid, err := Spawn(nil)
	if err != nil {
		return nil, err
	}
	janitor, p := &Janitor{executor, pid}, executor.Plan()
	p.BlockSignals() // a service manager stops lockrun by signalling all its processes
	p.Call(unix.SYS_READ, Control, Address(p.NewSlot()), 1).Tolerate(unix.ECONNRESET)
	cleanUp(p)
	if err := p.Send(); err != nil {
		janitor.Dismiss()
		return nil, err
	}
	return janitor, nil
}

// Dismiss kills the janitor before it runs its steps. It may be called on nil, and more than once.
func (j *Janitor) Dismiss() {
	if j == nil || j.pid == 0 {
		return
	}
	_ = unix.Kill(j.pid, unix.SIGKILL)
	Reap(j.pid, nil)
	j.executor.Close()
	j.pid = 0
}
