package longpath

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestPiecesMakeUpThePath(t *testing.T) {
	for _, length := range []int{1, 100, 254, 255} {
		path := strings.Repeat("/"+strings.Repeat("d", length), 20_000/length)
		pieces := slices.Collect(Pieces(path))
		if strings.Join(pieces, "/") != path || slices.ContainsFunc(pieces, func(piece string) bool { return len(piece) >= unix.PathMax }) {
			t.Errorf("names of %d bytes are split wrongly", length)
		}
	}
}

func TestTheLimitIsAsDocumented(t *testing.T) {
	long := strings.Repeat("d", 255) + "/"
	for path, want := range map[string]error{
		strings.Repeat("d/", 32_000): nil, strings.Repeat("d/", 33_000): ErrTooDeep,
		strings.Repeat(long, 2_800): nil, strings.Repeat(long, 2_900): ErrTooDeep,
	} {
		if err := Check(path); !errors.Is(err, want) {
			t.Errorf("a path of %d bytes: got %v, want %v", len(path), err, want)
		}
	}
}
