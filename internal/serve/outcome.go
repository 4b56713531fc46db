package serve

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

// stderrKept is how much of stderr explains a lockrun that ended without a word, as in a crash.
const stderrKept = 2000

// outcome is the body of the frame that ends a call.
type outcome struct {
	Status int             `json:"status"`
	Result json.RawMessage `json:"result,omitempty"`
	Error  *failure        `json:"error,omitempty"`
}

type failure struct {
	Code    protocol.Code `json:"code"`
	Message string        `json:"message"`
}

func (o outcome) encode() []byte {
	text, _ := json.Marshal(o) // the result is known to be JSON
	return text
}

// report gathers what lockrun says of how a call ended.
type report struct {
	result      []byte
	failure     *failure
	lastMessage string
	stderrStart []byte
}

// takeFailure reads the line in which a verb with --json reports its failure.
func (r *report) takeFailure(line []byte) {
	var printed struct {
		Error string
		Code  protocol.Code
	}
	if json.Unmarshal(line, &printed) == nil {
		r.failure = &failure{printed.Code, printed.Error}
	}
}

func (r *report) keepStderr(data []byte) {
	r.stderrStart = append(r.stderrStart, data[:min(len(data), stderrKept-len(r.stderrStart))]...)
}

// outcome decides whether a call failed. err is the server's own reason, if it has one.
func (r *report) outcome(c *call, status int, err error) outcome {
	o := outcome{Status: status}
	succeeded := !c.Result && status == 0 && err == nil
	var ending struct {
		Reason   string `json:"reason"`
		ExitCode int    `json:"exit_code"`
	}
	if bytes.HasSuffix(r.result, []byte("\n")) && json.Unmarshal(r.result, &ending) == nil {
		// A program that is missing or not executable is the command's failure, as in a shell.
		o.Result, succeeded = r.result, ending.Reason != "setup" || ending.ExitCode != result.ExitSetup
	}
	switch {
	case succeeded:
	case r.failure != nil:
		o.Error = r.failure
	case err != nil:
		o.Status, o.Error = cmp.Or(status, result.ExitSetup), &failure{protocol.Failed, err.Error()}
	case status >= result.ExitSetup && r.lastMessage != "":
		o.Error = &failure{protocol.Failed, r.lastMessage}
	default:
		o.Error = &failure{protocol.Failed, fmt.Sprintf("lockrun exited with status %d and no report: %q", status, r.stderrStart)}
	}
	return o
}
