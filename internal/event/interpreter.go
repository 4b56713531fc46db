package event

// InterpreterReplaced reports that a cell runs in a new interpreter, though the user asked for none.
type InterpreterReplaced struct {
	// WithBox is set if the last one ended because the box stopped.
	WithBox bool
}

func (e InterpreterReplaced) Message() string {
	cause := "has ended since the last cell"
	if e.WithBox {
		cause = "ended when the box was stopped or rolled back"
	}
	return "the Python interpreter " + cause + ", so its variables are gone; this cell runs in a new one"
}

// InterpreterLost reports that the interpreter ended while it ran a cell.
type InterpreterLost struct{}

func (InterpreterLost) Message() string {
	return "the Python interpreter ended, so its variables are gone; the next cell starts a new one"
}

// ResultsTruncated reports that a cell showed more than it may return.
type ResultsTruncated struct{}

func (ResultsTruncated) Message() string {
	return "the cell's results are truncated: a long text has lost its middle, or there were too many; write large data to a file"
}
