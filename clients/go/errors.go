package lockrun

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"unicode"
)

var (
	// ErrUnavailable means that there is no lockrun program that this client can use.
	ErrUnavailable = errors.New("lockrun is unavailable")
	// ErrStillRunning is the error of [Box.Wait] for a job that outlasts the timeout.
	ErrStillRunning = errors.New("the job is still running")
)

// Code is lockrun's name for the cause of an [Error]. Test for one with [errors.Is].
type Code string

// The codes.
const (
	ErrNoSuchBox         Code = "no-such-box"
	ErrBoxExists         Code = "box-exists"
	ErrTooManyBoxes      Code = "too-many-boxes"
	ErrStopped           Code = "stopped"
	ErrPaused            Code = "paused"
	ErrBusy              Code = "busy" // a command or a job is running
	ErrNoSuchJob         Code = "no-such-job"
	ErrNoSuchSnapshot    Code = "no-such-snapshot"
	ErrNoSuchFile        Code = "no-such-file" // also fs.ErrNotExist
	ErrIsADirectory      Code = "is-a-directory"
	ErrNotADirectory     Code = "not-a-directory"
	ErrPermissionDenied  Code = "permission-denied" // also fs.ErrPermission
	ErrFileExists        Code = "file-exists"       // also fs.ErrExist
	ErrDirectoryNotEmpty Code = "directory-not-empty"
	ErrConflict          Code = "conflict" // the host changed a path that the sandbox changed too, so nothing was applied
	ErrFailed            Code = "failed"   // any other cause
)

func (c Code) Error() string { return string(c) }

// Is matches the errors of package fs.
func (c Code) Is(target error) bool {
	return c == ErrNoSuchFile && target == fs.ErrNotExist ||
		c == ErrPermissionDenied && target == fs.ErrPermission ||
		c == ErrFileExists && target == fs.ErrExist
}

// Error is a refusal or a failure of lockrun's own.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Result is set if the call was to run a command, and lockrun wrote one.
	Result *Result `json:"-"`
}

func failure(message string) error { return &Error{Code: ErrFailed, Message: message} }

func (e *Error) Error() string { return "lockrun: " + printable(e.Message) }

// Unwrap returns the code.
func (e *Error) Unwrap() error { return e.Code }

// CommandError is what [Result.Err] returns for a command that did not exit with 0.
type CommandError struct{ Result *Result }

// Error has the status and the end of the output.
func (e *CommandError) Error() string {
	const shown = 2000
	output := e.Result.Output()
	lines := []string{fmt.Sprintf("the command ended with status %d (%s)", e.Result.ExitCode, e.Result.Reason)}
	for line := range strings.Lines(output[max(len(output)-shown, 0):]) {
		lines = append(lines, printable(strings.TrimSuffix(line, "\n")))
	}
	return strings.Join(lines, "\n")
}

// printable escapes a sandbox's text, since an error is likely to reach a terminal.
func printable(text string) string {
	var escaped strings.Builder
	for _, char := range text {
		if unicode.IsPrint(char) {
			escaped.WriteRune(char)
		} else {
			escaped.WriteString(strings.Trim(strconv.QuoteRune(char), "'"))
		}
	}
	return escaped.String()
}
