package stdio

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// The reader starts after the last write, so the pipes alone would tell it nothing of the order.
func TestOrderRestoresLinesThatWereReadLate(t *testing.T) {
	random := rand.New(rand.NewChaCha8([32]byte{3}))
	for range 50 {
		var got, want bytes.Buffer
		var reads, writes [2]int
		for i := range reads {
			var err error
			if reads[i], writes[i], err = Pipe(); err != nil {
				t.Fatal(err)
			}
		}
		order, err := WatchOrder(reads[:])
		if err != nil {
			t.Fatal(err)
		}
		for n := range random.IntN(200) {
			line := fmt.Appendln(nil, n)
			want.Write(line)
			_, _ = File(writes[random.IntN(2)]).Write(line)
		}
		unix.Close(writes[0]) // and something in the background holds the other
		outputs := []*Output{{FD: reads[0], To: &got}, {FD: reads[1], To: &got}}
		stop, err := PumpInBackground(outputs, order)
		if err != nil {
			t.Fatal(err)
		}
		stop()
		order.Close()
		CloseAll(OpenFDs(outputs)...)
		if unix.Close(writes[1]); got.String() != want.String() {
			t.Fatalf("got %q, want %q", &got, &want)
		}
	}
}

func TestInterleaveKeepsEachStreamWholeWhateverTheWrites(t *testing.T) {
	random := rand.New(rand.NewChaCha8([32]byte{4}))
	pick := func(from string) (picked []byte) {
		for range random.IntN(12) {
			picked = append(picked, from[random.IntN(len(from))])
		}
		return picked
	}
	for range 5000 {
		writes, data := pick("\x00\x01"), [2][]byte{pick("ab\n"), pick("cd\n")}
		var got [2][]byte
		interleave(writes, data, func(i int, piece []byte) {
			if got[i] = append(got[i], piece...); len(piece) > 0 && piece[len(piece)-1] != '\n' && len(got[i]) < len(data[i]) {
				t.Errorf("writes %v split a line of %q", writes, data[i])
			}
		})
		if !bytes.Equal(got[0], data[0]) || !bytes.Equal(got[1], data[1]) {
			t.Fatalf("writes %v turned %q into %q", writes, data, got)
		}
	}
}

func TestInterleaveMatchesLinesToWrites(t *testing.T) {
	for _, test := range []struct{ name, writes, stdout, stderr, want string }{
		{"a line a write", "00101", "a b d ", "c e ", "a b c d e "},
		{"a line a turn", "000010100", "a c e ", "b d ", "a b c d e "},
		{"two writes a line", "00001100", "a b d ", "c ", "a b c d "},
		{"two lines a write", "01010", "a b d e g h ", "c f ", "a b c d e f g h "},
		{"a write that is not reported yet", "0", "a ", "b ", "a b "},
		{"the start of a line that is not reported yet", "00110011", "a c e", "b d ", "a b c d e"},
		{"a long first write", "010", "a b c e ", "d ", "a b c d e "},
	} {
		writes, got := []byte(test.writes), ""
		for i := range writes {
			writes[i] -= '0'
		}
		asLines := func(words string) []byte { return bytes.ReplaceAll([]byte(words), []byte(" "), []byte("\n")) }
		interleave(writes, [2][]byte{asLines(test.stdout), asLines(test.stderr)}, func(_ int, piece []byte) { got += string(piece) })
		if got != string(asLines(test.want)) {
			t.Errorf("%s: got %q, want the lines %s", test.name, got, test.want)
		}
	}
}

func TestNamedDescriptors(t *testing.T) {
	for arg, want := range map[string][]int{
		"/dev/fd/63": {63}, "/proc/self/fd/11": {11}, "--opt=/dev/fd/63": {63}, "-f/dev/fd/9": {9}, "if=/dev/fd/3": {3}, "@/dev/fd/4": {4},
		"file:///dev/fd/5": {5}, "/dev/fd/7,/dev/fd/6:/dev/fd/7": {6, 7},
		"/dev/fd/2": nil, "/dev/fd/4/secret": nil, "/proc/1/fd/4": nil, "/srv/dev/fd/4": nil, "/dev/fd/-4": nil, "/dev/fd/": nil,
		"cat /dev/fd/4": nil, "cat</dev/fd/4": nil, "open('/dev/fd/4')": nil, "f=/dev/fd/4,;cat": nil,
	} {
		if got := namedDescriptors([]string{arg}); !slices.Equal(got, want) {
			t.Errorf("%q names %v, want %v", arg, got, want)
		}
	}
}
