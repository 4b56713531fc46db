package nsexec

// Pid returns the janitor's process id.
func (j *Janitor) Pid() int { return j.pid }
