package engine

import (
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/nsexec"
)

// Pass gives the program pipes besides its stdio. pipes maps the program's descriptor numbers to lockrun's.
// Call it between [Process.Confine] and [Process.Exec], and keep the pipes open until Exec returns.
func (p *Process) Pass(pipes map[int]int) {
	if len(pipes) == 0 {
		return
	}
	plan := p.plan
	plan.Doing("pass the descriptors that the command line names")
	// The control socket and the lent pipes have the lowest numbers, which the program may need, so they move first.
	spare := len(p.files) + len(pipes)
	moveAside := func(fd nsexec.Slot) nsexec.Step {
		for wanted := true; wanted; {
			spare++
			_, wanted = pipes[spare]
		}
		return plan.Call(unix.SYS_DUP3, fd, spare, unix.O_CLOEXEC)
	}
	moveAside(nsexec.Control).Into(nsexec.Control)
	plan.Call(unix.SYS_CLOSE, len(p.files))
	moved := map[int]nsexec.Slot{}
	for number, fd := range pipes {
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && p.inUserNamespace {
			letOthersReopenPipe(fd, stat.Mode)
		}
		moved[number] = moveAside(plan.Lend(fd)).Result()
	}
	for number, fd := range moved {
		plan.Call(unix.SYS_DUP3, fd, number, 0)
	}
}
