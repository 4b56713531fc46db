package sandbox

import (
	"fmt"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/bytesize"
)

// NoteCut records how many bytes a cap cut from each stream, and tells the user of any. Where the two
// streams are merged, stdout has the count.
func (r *Result) NoteCut(limit, stdout, stderr int64, merged bool, say event.Sink) {
	switch {
	case !r.SetTruncated(stdout+stderr > 0):
	case merged:
		say.Emit(event.Line(fmt.Sprintf("output truncated to %s: cut %d bytes from the middle of stdout and stderr together; keep more with --max-output",
			bytesize.Format(limit), stdout+stderr)))
	default:
		say.Emit(event.Line(fmt.Sprintf("output truncated to %s a stream: cut %d bytes from the middle of stdout and %d from stderr; keep more with --max-output",
			bytesize.Format(limit), stdout, stderr)))
	}
}
