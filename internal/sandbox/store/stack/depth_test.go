package stack

import (
	"math/rand/v2"
	"testing"
)

// grow adds a layer of new data as a snapshot does, and returns how much that copies.
func grow(s Stack, size int64) (Stack, int64) {
	kept := s.WithoutSmallTop()
	for _, merged := range s[len(kept):] {
		size += merged.Size
	}
	base := kept.WithRoomFor(size)
	for _, merged := range kept[len(base):] {
		size += merged.Size
	}
	return append(base[:len(base):len(base)], Layer{Size: size}), size
}

func TestStacksStayShortAndCopyLittle(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 7))
	for name, next := range map[string]func() int64{
		"small": func() int64 { return 4096 }, "large": func() int64 { return 50 << 20 }, "mixed": func() int64 { return 4096 << random.IntN(18) },
	} {
		var s Stack
		var written, copied int64
		for range 2000 {
			size, cost := next(), int64(0)
			s, cost = grow(s, size)
			if written, copied = written+size, copied+cost; len(s) > MaxDepth {
				t.Fatalf("%s: %d layers", name, len(s))
			}
		}
		if copied > 30*written {
			t.Errorf("%s: each byte was copied %d times", name, copied/written)
		}
	}
}

func TestSmallEditsNeverCopyALargeLayer(t *testing.T) {
	s := Stack{{ID: "environment", Size: 1 << 30}}
	for i := range 5000 {
		if s, _ = grow(s, 8192); s[0].ID != "environment" || i < 50 && len(s) > 8 {
			t.Fatalf("after %d edits: %v", i, s)
		}
	}
}

func TestSmallEditIsCheapOnTopOfManyLargeLayers(t *testing.T) {
	var s Stack
	for range 15 {
		s, _ = grow(s, 1100<<10)
	}
	s, _ = grow(s, 200<<20)
	if _, cost := grow(s, 8192); cost > 1<<20 {
		t.Errorf("it copies %d bytes of %v", cost, s)
	}
}

func TestBadIDIsRefused(t *testing.T) {
	for _, text := range []string{`{"id": "../../../../"}`, `{"id": "0123456789a:"}`, `{}`} {
		if err := new(Layer).UnmarshalJSON([]byte(text)); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}
