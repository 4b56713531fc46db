package stdio

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestCappedKeepsHeadAndTailHoweverItIsWritten(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	for range 5000 {
		limit, data := 1+random.IntN(40), make([]byte, random.IntN(120))
		_, _ = source.Read(data)
		for i := range data {
			data[i] &= 0x7f
		}
		head := min(len(data), limit-limit/2)
		want := data
		if len(data) > limit {
			want = slices.Concat(data[:head], data[len(data)-limit/2:])
		}

		var out bytes.Buffer
		writer := newCappedWriter(&out, int64(limit))
		for rest := data; len(rest) > 0; {
			size := random.IntN(len(rest)+1) >> random.IntN(4)
			if count, err := writer.Write(rest[:size]); count != size || err != nil {
				t.Fatalf("wrote %d of %d bytes: %v", count, size, err)
			}
			rest = rest[size:]
		}
		if !bytes.Equal(out.Bytes(), data[:head]) {
			t.Fatalf("limit %d on %x: passed on %x at once, want the first %d bytes", limit, data, out.Bytes(), head)
		}
		dropped, err := writer.finish()
		if err != nil || !bytes.Equal(out.Bytes(), want) || int(dropped) != len(data)-len(want) {
			t.Fatalf("limit %d on %x: got %x, %d dropped, %v; want %x", limit, data, out.Bytes(), dropped, err, want)
		}
	}
}

func TestCappedSplitsNoCharacter(t *testing.T) {
	random := rand.New(rand.NewChaCha8([32]byte{2}))
	for range 5000 {
		limit, text := 1+random.IntN(40), ""
		for range random.IntN(30) {
			text += []string{"a", "é", "€", "😀"}[random.IntN(4)]
		}
		var out bytes.Buffer
		writer := newCappedWriter(&out, int64(limit))
		for piece := range slices.Chunk([]byte(text), 1+random.IntN(9)) {
			_, _ = writer.Write(piece)
		}
		head := out.String()
		dropped, _ := writer.finish()
		tail := out.String()[len(head):]
		if !utf8.ValidString(head) || !utf8.ValidString(tail) || !strings.HasPrefix(text, head) || !strings.HasSuffix(text, tail) ||
			out.Len()+int(dropped) != len(text) || out.Len() > limit || dropped > 0 && (len(text) <= limit || out.Len() <= limit-utf8.UTFMax) {
			t.Fatalf("limit %d on %q: got %q and %q, with %d dropped", limit, text, head, tail, dropped)
		}
	}
}

func TestCappedAllocatesOnlyItsTail(t *testing.T) {
	const limit = 8<<20 + 6
	data := bytes.Repeat([]byte("0123456789"), limit/4)
	out := bytes.NewBuffer(make([]byte, 0, limit))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	writer := newCappedWriter(out, limit)
	for piece := range slices.Chunk(data, 50_000) {
		_, _ = writer.Write(piece)
	}
	_, _ = writer.finish()
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > limit/2+limit/16 {
		t.Errorf("a tail of %d bytes took %d", limit/2, allocated)
	}
	if !bytes.Equal(out.Bytes(), slices.Concat(data[:limit/2], data[len(data)-limit/2:])) {
		t.Error("the output is not the head and the tail")
	}
}
