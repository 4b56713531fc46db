package engine

import (
	"slices"

	"github.com/lockrun/lockrun/internal/sys/proctree"
)

// CommandPids lists the processes of the sandbox that are neither the zygote nor a supervisor.
func (z *Zygote) CommandPids() []int {
	return slices.DeleteFunc(proctree.Beneath(z.Pid()).Pids, func(pid int) bool {
		_, supervises := z.supervisors.Load(proctree.InnermostID(pid))
		return supervises || pid == z.pid
	})
}
