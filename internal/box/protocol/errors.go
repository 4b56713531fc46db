package protocol

import (
	"errors"
	"fmt"
)

// Error is a failure with a code, by which a program tells it from others. The code crosses the socket, and --json prints it.
type Error struct {
	Code Code
	Text string
}

func (e *Error) Error() string { return e.Text }

// Code is the cause of an [Error].
type Code string

// The codes.
const (
	NoSuchBox      Code = "no-such-box"
	BoxExists      Code = "box-exists"
	TooManyBoxes   Code = "too-many-boxes"
	BoxStopped     Code = "stopped"
	BoxPaused      Code = "paused"
	BoxBusy        Code = "busy"
	NoSuchJob      Code = "no-such-job"
	NoSuchSnapshot Code = "no-such-snapshot"
	Conflict       Code = "conflict"
	Failed         Code = "failed"
)

// The codes of the file verbs.
const (
	NoSuchFile        Code = "no-such-file"
	IsADirectory      Code = "is-a-directory"
	NotADirectory     Code = "not-a-directory"
	PermissionDenied  Code = "permission-denied"
	FileExists        Code = "file-exists"
	DirectoryNotEmpty Code = "directory-not-empty"
)

// Errorf returns an [Error].
func Errorf(code Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

// CodeOf returns an error's code, or [Failed] if it has none.
func CodeOf(err error) Code {
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded.Code
	}
	return Failed
}

// NoSuchBoxError returns the error for a box that does not exist.
func NoSuchBoxError(name string) error { return Errorf(NoSuchBox, "there is no box named %s", name) }

// StoppedError returns the error for a request that a stopped box refuses.
func StoppedError(name string) error {
	return Errorf(BoxStopped, "box %s is stopped; start it with lockrun box start %[1]s", name)
}

// PausedError returns the error for a request that a paused box refuses.
func PausedError(name string) error {
	return Errorf(BoxPaused, "box %s is paused; continue it with lockrun box resume %[1]s", name)
}

// OldKeeperError returns the error for something that the keeper of an earlier release cannot do.
func OldKeeperError(name, unknown string) error {
	return fmt.Errorf("box %s was started by a lockrun that knows no %q; stop it and start it again", name, unknown)
}

const (
	fieldCode Field = "code"
	fieldText Field = "text"
)

// Err returns the error that a message carries, or nil.
func (m Message) Err() error {
	if m.Verb != VerbError {
		return nil
	}
	return &Error{Code(m.Get(fieldCode)), m.Get(fieldText)}
}
