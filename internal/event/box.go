package event

// KilledByVerb reports that a verb of lockrun box, such as stop or rollback, killed a command.
type KilledByVerb struct{ Verb string }

func (e KilledByVerb) Message() string { return "the command was killed by lockrun box " + e.Verb }

// KilledAtTTL reports that a command was killed because its box expired.
type KilledAtTTL struct{}

func (KilledAtTTL) Message() string { return "the command was killed when its box reached its --ttl" }

// KilledWithBox reports that a command was killed because its box stopped, when no more is known.
type KilledWithBox struct{}

func (KilledWithBox) Message() string { return "the command was killed when its box stopped" }

// KeeperDied reports that a job has no result because it died with its box's keeper.
type KeeperDied struct{}

func (KeeperDied) Message() string { return "the box's keeper died while the job ran" }

// LogRotated reports that a job's log has dropped its oldest output to stay within its size.
type LogRotated struct{}

func (LogRotated) Message() string {
	return "the log is truncated: it keeps only the job's last output; keep more with --max-output on exec"
}

// LogWriteFailed reports that some of a job's output could not be written to its log.
type LogWriteFailed struct{ Cause string }

func (e LogWriteFailed) Message() string {
	return "the log is truncated: some output could not be written to it: " + e.Cause
}
