package event

import (
	"fmt"

	"github.com/lockrun/lockrun/internal/sys/bytesize"
)

// OutputTruncated reports how many bytes --max-output cut from each stream.
type OutputTruncated struct {
	Limit, Stdout, Stderr int64
	// Merged is set if the two streams shared one limit.
	Merged bool
}

func (e OutputTruncated) Message() string {
	if e.Merged {
		return fmt.Sprintf("output truncated to %s: cut %d bytes from the middle of stdout and stderr together; keep more with --max-output",
			bytesize.Format(e.Limit), e.Stdout+e.Stderr)
	}
	return fmt.Sprintf("output truncated to %s a stream: cut %d bytes from the middle of stdout and %d from stderr; keep more with --max-output",
		bytesize.Format(e.Limit), e.Stdout, e.Stderr)
}

// DescriptorNotPassed reports that the command line names a descriptor of a kind that a command may not have.
type DescriptorNotPassed struct{ FD int }

func (e DescriptorNotPassed) Message() string {
	return fmt.Sprintf("/dev/fd/%d is not passed to the command, since it is not an open pipe or file; share a path with -r (--read) or -w (--write)", e.FD)
}
