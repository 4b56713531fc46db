package protocol

import (
	"strconv"
	"time"
)

// Command is the request to run a command, a script or a job. What it leaves empty, the box's policy supplies.
type Command struct {
	// Args is empty for a script.
	Args             []string
	Script           string
	Env              []string
	Workdir, User    string
	Timeout, CPUTime time.Duration
	MaxOutput        int64
	Input, Terminal  bool
	// Why asks for [FieldDenied], as a box that was made with --why always does.
	Why bool
	// Named maps the number of each further descriptor that the command is to have to a pipe.
	Named map[int]int
	// MergeOutputs sends stderr through stdout's pipe, which keeps the two in order.
	MergeOutputs bool
	// These ask for [FieldResult], [VerbWatch] and [VerbStopped].
	WantsResult, WantsOrder, WantsStops bool
}

const (
	fieldArg        Field = "arg"
	fieldScript     Field = "script"
	fieldEnv        Field = "env"
	fieldWorkdir    Field = "workdir"
	fieldTimeout    Field = "timeout"
	fieldCPUTime    Field = "cpu-time"
	fieldTerminal   Field = "terminal"
	fieldDescriptor Field = "descriptor"
	fieldMerge      Field = "merge"
	fieldOrder      Field = "order"
	fieldStops      Field = "stops"
	fieldWhy        Field = "why"
)

// The fields of [VerbEnded] that concern --why. A keeper of a release without --why sends neither.
const (
	// FieldDenied has the result's "denied", as JSON.
	FieldDenied Field = "denied"
	// FieldMayHaveBeenDenied is set for a failure that --why might explain.
	FieldMayHaveBeenDenied Field = "may-have-been-denied"
)

// Encode returns the request's fields, and the descriptors to pass with them.
func (c Command) Encode() (f Fields, fds []int) {
	f = f.With(fieldEnv, c.Env...).With(fieldWorkdir, c.Workdir).With(FieldUser, c.User).
		WithNumber(fieldTimeout, int64(c.Timeout)).WithNumber(fieldCPUTime, int64(c.CPUTime)).WithNumber(FieldMaxOutput, c.MaxOutput).
		WithFlag(FieldInput, c.Input).WithFlag(fieldTerminal, c.Terminal).WithFlag(FieldResult, c.WantsResult).With(fieldArg, c.Args...)
	if len(c.Args) == 0 {
		f = f.With(fieldScript, c.Script)
	}
	for number, fd := range c.Named {
		f, fds = f.WithNumber(fieldDescriptor, int64(number)), append(fds, fd)
	}
	return f.WithFlag(fieldMerge, c.MergeOutputs).WithFlag(fieldOrder, c.WantsOrder).WithFlag(fieldStops, c.WantsStops).WithFlag(fieldWhy, c.Why), fds
}

// Command is the reverse of [Command.Encode].
func (m Message) Command() Command {
	named := map[int]int{}
	for i, text := range m.All(fieldDescriptor) {
		if number, _ := strconv.Atoi(text); number > 2 && i < len(m.FDs) {
			named[number] = m.FDs[i]
		}
	}
	return Command{
		Args: m.All(fieldArg), Script: m.Get(fieldScript), Env: m.All(fieldEnv), Workdir: m.Get(fieldWorkdir), User: m.Get(FieldUser),
		Timeout: time.Duration(m.Number(fieldTimeout)), CPUTime: time.Duration(m.Number(fieldCPUTime)), MaxOutput: m.Number(FieldMaxOutput),
		Input: m.Has(FieldInput), Terminal: m.Has(fieldTerminal), Named: named, MergeOutputs: m.Has(fieldMerge),
		WantsResult: m.Has(FieldResult), WantsOrder: m.Has(fieldOrder), WantsStops: m.Has(fieldStops), Why: m.Has(fieldWhy),
	}
}
