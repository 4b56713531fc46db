package stdio

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestCappedKeepsHeadAndTailHoweverItIsWritten(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	for range 5000 {
		limit, data := 1+random.IntN(40), make([]byte, random.IntN(120))
		_, _ = source.Read(data)
		head := min(len(data), limit-limit/2)
		want := data
		if len(data) > limit {
			want = slices.Concat(data[:head], data[len(data)-limit/2:])
		}

		var out bytes.Buffer
		writer := NewCapped(&out, int64(limit))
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
		dropped, err := writer.Finish()
		if err != nil || !bytes.Equal(out.Bytes(), want) || int(dropped) != len(data)-len(want) {
			t.Fatalf("limit %d on %x: got %x, %d dropped, %v; want %x", limit, data, out.Bytes(), dropped, err, want)
		}
	}
}
