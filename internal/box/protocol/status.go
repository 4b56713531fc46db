package protocol

import "github.com/lockrun/lockrun/internal/sandbox/result"

// State is the state of a box, as the user sees it.
type State string

// The states of a box.
const (
	StateRunning State = "running"
	StatePaused  State = "paused"
	StateStopped State = "stopped"
	// StateDamaged is for a box whose record cannot be read. No keeper reports it.
	StateDamaged State = "damaged"
)

// Status is a keeper's description of its box.
type Status struct {
	State State `json:"state"`
	// Pid is the keeper's, or 0.
	Pid int `json:"pid"`
	// Commands counts the commands, scripts and jobs that are running.
	Commands int             `json:"commands"`
	Workdir  string          `json:"workdir"`
	Enforced result.Enforced `json:"enforced"`
	Degraded []string        `json:"degraded"`
	// Ports gives the host's address for each published port.
	Ports map[int]string `json:"ports"`
}

// StoppedStatus returns the status of a stopped box.
func StoppedStatus() Status {
	return Status{State: StateStopped, Enforced: result.NothingEnforced(), Degraded: []string{}, Ports: map[int]string{}}
}
