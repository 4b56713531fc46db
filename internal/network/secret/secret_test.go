package secret

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestRead(t *testing.T) {
	for _, value := range []string{"x", "12345678", strings.Repeat("long", 100)} {
		set, err := Read([]string{"A", "B"}, []string{"AA=other", "A=" + value, "B=" + value}, map[string]string{"B": "kept"})
		if err != nil || set[0].Value != value || set[1].Placeholder != "kept" {
			t.Fatalf("got %+v, %v", set, err)
		}
		if got := len(set[0].Placeholder); got < minDistinctive || len(value) >= minDistinctive && got != len(value) {
			t.Errorf("%q has the placeholder %q", value, set[0].Placeholder)
		}
	}
	for variable, words := range map[string]string{"B=x": "not set", "A=": "empty", "A=hush\n": "newline", "A=hush ": "space"} {
		if _, err := Read([]string{"A"}, []string{variable}, nil); err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q: got %v, want %q and no value", variable, err, words)
		}
	}
}

func TestMask(t *testing.T) {
	set := Set{{"KEY", "the-value", "stands-in"}, {"PIN", "1", "for-the-pin"}}
	got := set.Mask([]string{"KEY=typed", "PIN=1", "URL=https://me:the-value@a.org/1", "KEY"})
	if want := []string{"KEY=stands-in", "PIN=for-the-pin", "URL=https://me:stands-in@a.org/1", "KEY"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestScrubberFindsBase64AtEachOffset(t *testing.T) {
	scrubber := Set{{Value: "the-secret-value", Placeholder: "its-stand-in-123"}}.Scrubber()
	for _, user := range []string{"", "a", "ab"} {
		decoded, err := base64.StdEncoding.DecodeString(scrubber.Scrub(base64.StdEncoding.EncodeToString([]byte(user + "the-secret-value!"))))
		if err != nil || !strings.Contains(string(decoded), "ts-stand-in-12") {
			t.Errorf("after %q: got %q, %v", user, decoded, err)
		}
	}
}

// FuzzScrubber compares a stream, cut into pieces at will, with the standard library's replacer on the whole text.
func FuzzScrubber(f *testing.F) {
	f.Add("secret", "sec", "a secret, a sec, and a secre", []byte{3, 1, 0, 7})
	f.Add("abab", "ba", "abababa abaabab", []byte{1, 2})
	f.Add("aaa", "aab", "aaaaab", []byte{})
	f.Fuzz(func(t *testing.T, long, short, text string, cuts []byte) {
		if len(long) < len(short) {
			long, short = short, long
		}
		if short == "" {
			return
		}
		stream := Stream{Scrubber: Scrubber{}.With(long, "<long>").With(short, "<>")}
		var got []byte
		rest := text
		for _, cut := range cuts {
			size := min(int(cut), len(rest))
			got, rest = append(got, stream.Next([]byte(rest[:size]), false)...), rest[size:]
			if held := string(stream.held); len(held) >= len(long) || strings.Contains(held, "\n") && min(slices.Min([]byte(long)), slices.Min([]byte(short))) >= ' ' {
				t.Fatalf("it holds %q, which cannot be the beginning of a secret", held)
			}
		}
		got = append(got, stream.Next([]byte(rest), true)...)
		if want := strings.NewReplacer(long, "<long>", short, "<>").Replace(text); string(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

// FuzzScrubberHidesGuesses checks that the pieces which a client gets are the same for two values that start alike.
func FuzzScrubberHidesGuesses(f *testing.F) {
	f.Add(uint64(0x0123456789abcdef), uint64(0x0123ffffffffffff), "~~sk012345|6|~c2swMTIz|NDU2 sk|f")
	f.Fuzz(func(t *testing.T, one, other uint64, text string) {
		var passed [2][]string
		for i, number := range []uint64{one, other} {
			scrubber := Set{{Value: fmt.Sprintf("sk%016x", number), Placeholder: "stands-in-for-this"}}.Scrubber()
			if whole := strings.ReplaceAll(text, "|", ""); scrubber.Scrub(whole) != whole {
				return
			}
			stream := Stream{Scrubber: scrubber}
			for piece := range strings.SplitSeq(text, "|") {
				passed[i] = append(passed[i], string(stream.Next([]byte(piece), false)))
			}
		}
		if !slices.Equal(passed[0], passed[1]) {
			t.Errorf("one value passes %q, and the other %q", passed[0], passed[1])
		}
	})
}
