package serve

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

type write struct {
	stream int
	text   string
}

// merge gives a merger the writes and their log, in random pieces and with any of the three running ahead.
func merge(random *rand.Rand, writes []write) (runs []write) {
	m := merger{send: func(stream int, data []byte) {
		if last := len(runs) - 1; last >= 0 && runs[last].stream == stream {
			runs[last].text += string(data)
		} else {
			runs = append(runs, write{stream, string(data)})
		}
	}}
	var unsent [streamStderr + 1]string
	for _, w := range writes {
		unsent[w.stream] += w.text
	}
	for len(writes)+len(unsent[streamStdout])+len(unsent[streamStderr]) > 0 {
		if stream := random.IntN(3); stream > 0 {
			size := min(random.IntN(6), len(unsent[stream]))
			m.addOutput(stream, []byte(unsent[stream][:size]))
			unsent[stream] = unsent[stream][size:]
		} else if len(writes) > 0 {
			m.addTurn(fmt.Append(nil, writes[0].stream, len(writes[0].text)))
			writes = writes[1:]
		}
	}
	m.finish()
	return runs
}

func TestMergerGivesWholeLinesInOrderHoweverTheyArrive(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, test := range []struct{ writes, want []write }{
		{[]write{{1, "a\n"}, {2, "b\n"}, {1, "c\n"}, {1, "d\n"}}, []write{{1, "a\n"}, {2, "b\n"}, {1, "c\nd\n"}}},
		{[]write{{1, "be"}, {2, "x\n"}, {1, "gun\nnext\n"}}, []write{{1, "begun\n"}, {2, "x\n"}, {1, "next\n"}}},
		{[]write{{2, "no "}, {1, "one"}, {2, "end"}, {1, " more"}}, []write{{2, "no end"}, {1, "one more"}}},
	} {
		for range 200 {
			if got := merge(random, test.writes); fmt.Sprint(got) != fmt.Sprint(test.want) {
				t.Fatalf("%+v became %+v, want %+v", test.writes, got, test.want)
			}
		}
	}
}

func TestMergerHoldsBackOnlyWhatTheLogLacks(t *testing.T) {
	var sent strings.Builder
	m := merger{send: func(_ int, data []byte) { sent.Write(data) }}
	m.addOutput(streamStdout, []byte("prompt> unlogged"))
	if m.addTurn([]byte("1 8")); sent.String() != "prompt> " {
		t.Errorf("sent %q before the end", sent.String())
	}
	if m.finish(); sent.String() != "prompt> unlogged" {
		t.Errorf("sent %q in all", sent.String())
	}
}
