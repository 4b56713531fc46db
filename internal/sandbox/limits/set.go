package limits

// Set is a set of limits, such as those that a command has reached.
type Set uint8

// The limits.
const (
	Timeout Set = 1 << iota
	CPUTime
	Memory
	Pids
	Disk
	// OuterMemory comes with Memory when what ran out was the caller's or the host's, and not the sandbox's.
	OuterMemory
)

// Has reports whether the set has a limit.
func (s Set) Has(limit Set) bool { return s&limit != 0 }

// Options returns the long names of the options that set these limits.
func (s Set) Options() (names []string) {
	for bit, name := range []string{"timeout", "cpu-time", "memory", "pids", "disk"} {
		if s.Has(1 << bit) {
			names = append(names, name)
		}
	}
	return names
}
