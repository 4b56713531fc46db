package protocol

// VerbCode is VerbScript for a cell of Python in the box's lasting interpreter, except that a signal or a
// hang-up only interrupts the cell. With FieldRestart it ends the interpreter instead, and runs nothing.
const VerbCode Verb = "code"

// The fields of a [VerbCode] request, beside those of its [Command].
const (
	FieldRestart Field = "restart"
	// FieldCapture asks for FieldShown and FieldException. Without it the interpreter prints them as text.
	FieldCapture Field = "capture"
)

// The fields that [VerbEnded] has after a cell.
const (
	// FieldShown is repeated for each value that the cell showed. It and FieldException are JSON
	// as the interpreter wrote it, so their reader must check them.
	FieldShown     Field = "shown"
	FieldException Field = "exception"
	// FieldCut is set if some of those were shortened or left out.
	FieldCut Field = "cut"
	// FieldLostBefore is set if the cell did not find the variables of earlier ones, and FieldLostDuring if the interpreter ended while it ran.
	FieldLostBefore Field = "lost-before"
	FieldLostDuring Field = "lost-during"
	// FieldExplanation is the line that told the user why the cell ended, if there was one.
	FieldExplanation Field = "explanation"
)
