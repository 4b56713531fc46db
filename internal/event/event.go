// Package event holds everything that lockrun tells the user apart from errors: notices, warnings and hints.
// Code that has something to report emits a value with the facts, and the value's Message method words it.
// Each file has the events of one area.
package event

// Event is one thing that the user is told.
type Event interface {
	// Message returns one line, without the "lockrun:" prefix. It may hold names from a sandbox, so a sink escapes it.
	Message() string
}

// Sink receives events. A nil Sink discards them.
type Sink func(Event)

// Emit passes an event to the sink.
func (s Sink) Emit(e Event) {
	if s != nil {
		s(e)
	}
}

// Failure is an error that does not change the outcome, such as one in cleaning up.
type Failure struct{ Err error }

func (e Failure) Message() string { return e.Err.Error() }

// Relayed is an event that another lockrun process has already worded, such as a box's keeper.
type Relayed struct{ Text string }

func (e Relayed) Message() string { return e.Text }
