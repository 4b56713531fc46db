package protocol

// VerbCode runs Python in the box's lasting interpreter.
const VerbCode Verb = "code"
