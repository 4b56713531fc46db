package stdio

import (
	"bytes"
	"slices"
)

// interleave passes on the lines of two streams in the order of their writes, whose sizes are unknown.
// writes has the index of the stream for each write. A turn is a series of writes to one stream.
//
// The order is exact if each write is a line, if each turn is a line, or if all lines take the same number
// of writes. Otherwise it is a guess, but no line is split, and each stream keeps its own order.
func interleave(writes []byte, data [2][]byte, pass func(stream int, data []byte)) {
	writes = withUnreportedTurn(writes, data)
	turns := slices.Compact(slices.Clone(writes))
	var total, done [2]tally
	for i := range data {
		total[i] = tally{countLines(data[i]), bytes.Count(writes, []byte{byte(i)}), bytes.Count(turns, []byte{byte(i)})}
	}
	for n, i := range writes {
		if done[i].writes++; n+1 < len(writes) && writes[n+1] == i {
			continue
		}
		size := len(data[i])
		if done[i].turns++; done[i].turns < total[i].turns {
			size = 0
			for due := linesDue(done[i], total[i]); done[i].lines < due; done[i].lines++ {
				size += bytes.IndexByte(data[i][size:], '\n') + 1
			}
		}
		pass(int(i), data[i][:size])
		data[i] = data[i][size:]
	}
	for i, rest := range data { // the signal for this write has not come yet
		pass(i, rest)
	}
}

// withUnreportedTurn adds the write that began a new line, if the streams alternate line by line and one has
// an unfinished line left over. Its writer was preempted between the data and the signal.
func withUnreportedTurn(writes []byte, data [2][]byte) []byte {
	turns := slices.Compact(slices.Clone(writes))
	if len(turns) < 4 {
		return writes
	}
	next := 1 - turns[len(turns)-1]
	if countLines(data[next]) == bytes.Count(turns, []byte{next})+1 && !bytes.HasSuffix(data[next], []byte("\n")) {
		return append(slices.Clip(writes), next)
	}
	return writes
}

// tally counts the lines, writes and turns of one stream, in all or so far.
type tally struct{ lines, writes, turns int }

// linesDue guesses how many lines a stream had by the end of a turn that is not its last.
func linesDue(done, total tally) int {
	due := total.lines * done.writes / total.writes
	if isRegular := total.writes > 2 && total.lines%total.writes == 0; total.lines > total.writes && !isRegular {
		due = total.lines - (total.writes - done.writes) // the first write has the extra lines, as in cat file; echo done
	}
	if total.lines < total.turns {
		return due
	}
	// Programs seldom change streams in the middle of a line, so each turn gets at least one.
	return min(max(due, done.lines+1), total.lines-(total.turns-done.turns))
}

func countLines(data []byte) int {
	lines := bytes.Count(data, []byte("\n"))
	if len(data) > 0 && data[len(data)-1] != '\n' {
		lines++
	}
	return lines
}
