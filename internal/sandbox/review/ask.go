package review

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

// Answer is what is to become of the changes.
type Answer int

// The answers. Keep is also what no answer means.
const (
	Keep Answer = iota
	Apply
	Discard
)

// Question is about changes that are kept under ID.
type Question struct {
	ID      string
	Changes []changes.Change
	// Signals are those that lockrun catches.
	Signals <-chan os.Signal
	Events  event.Sink
}

// Skip lists the changes and says how to apply them later. why is the reason for not asking, if asking was wanted.
func (q Question) Skip(why string) {
	q.list(q.Events)
	q.Events.Emit(event.ChangesKept{ID: q.ID, Why: why})
}

func (q Question) list(events event.Sink) {
	List(q.Changes, event.CowNotAppliedYet, "`lockrun changes show --all "+q.ID+"`", events)
}

// Ask shows the changes on the caller's terminal, and waits for an answer. If that is Keep, it has said how to apply them later.
func (q Question) Ask() Answer {
	terminal, err := stdio.OpenDialogue(q.Signals)
	if err != nil {
		q.Skip(err.Error())
		return Keep
	}
	defer terminal.Close()
	if !stdio.IsTerminal(2) {
		q.list(q.Events)
	}
	answer, err := q.converse(terminal)
	if err != nil {
		q.Events.Emit(event.ChangesKept{ID: q.ID, Why: err.Error()})
	} else if answer == Keep {
		q.Events.Emit(event.ChangesKept{ID: q.ID})
	}
	return answer
}

func (q Question) converse(terminal *stdio.Dialogue) (Answer, error) {
	out := bufio.NewWriter(terminal) // it keeps its first error for Flush
	say := func(e event.Event) { fmt.Fprintln(out, "lockrun: "+display.Printable(e.Message())) }
	q.list(say)
	for {
		if marked := changes.RunByHost(q.Changes); len(marked) > 0 { // the list may have scrolled out of sight
			say(event.HostWouldRun{Paths: marked})
		}
		fmt.Fprint(out, "lockrun: "+event.ApplyQuestion{}.Message()+" ")
		if err := out.Flush(); err != nil {
			return Keep, err
		}
		line, err := terminal.ReadLine()
		if err != nil {
			return Keep, err
		}
		switch strings.ToLower(strings.TrimSpace(line)) {
		case "y", "yes", "a", "apply":
			return Apply, nil
		case "n", "no", "discard": // "d" could be meant as diff
			return Discard, nil
		case "k", "keep":
			return Keep, nil
		case "p", "patch", "diff":
			q.patch(terminal, say)
		case "l", "list":
			q.listAll(say)
		default: // it may be the terminal's late reply to the command, with more to come
			if err := terminal.DiscardInput(); err != nil {
				return Keep, err
			}
		}
	}
}

func (q Question) listAll(say event.Sink) {
	for i, line := range changes.Fold(q.Changes, changes.FoldNothing) {
		if i == 0 || line.Dir != q.Changes[i-1].Dir {
			say(event.CowChangesFollow{Dir: line.Dir, Outcome: event.CowNotAppliedYet})
		}
		say(event.CowChangeListed{Change: line})
	}
}

// patch shows the changes that have a line of their own in the list.
func (q Question) patch(out io.Writer, say event.Sink) {
	listed := map[[2]string]bool{}
	for _, line := range changes.Fold(q.Changes, changes.FoldLarge) {
		if !line.IsFolded() {
			listed[[2]string{line.Dir, line.Path}] = true
		}
	}
	var wanted func(dir, path string) bool
	if len(listed) < len(q.Changes) {
		wanted = func(dir, path string) bool { return listed[[2]string{dir, path}] }
		defer say(event.PatchIsFolded{ID: q.ID})
	}
	if err := changes.PatchKeptPaths(out, q.ID, wanted); err != nil {
		say(event.Failure{Err: err})
	}
}
