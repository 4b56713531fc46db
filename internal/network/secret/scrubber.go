package secret

import (
	"bytes"
	"encoding/base64"
	"slices"
	"strings"
)

// Scrubber replaces each form of a secret with the same form of its placeholder.
// Of two forms that overlap, the one that starts first wins, and then the longer.
type Scrubber []replacement

type replacement struct {
	from, to []byte
	// lead and alphabet are from's.
	lead     []byte
	alphabet alphabet
}

// Scrubber returns one for the values, as they are and in base64.
func (set Set) Scrubber() (scrubber Scrubber) {
	for _, s := range set {
		scrubber = scrubber.With(s.Value, s.Placeholder)
		for offset := 0; offset < 3 && len(s.Value) >= minDistinctive; offset++ {
			scrubber = scrubber.With(inBase64(s.Value, offset), inBase64(s.Placeholder, offset))
		}
	}
	return scrubber
}

// inBase64 returns the characters that depend on text alone, when it is encoded after offset other bytes.
func inBase64(text string, offset int) string {
	const bitsPerChar = 6
	encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, offset), text...))
	return encoded[(8*offset+bitsPerChar-1)/bitsPerChar : 8*(offset+len(text))/bitsPerChar]
}

// With returns a scrubber that also replaces from, which is not empty.
func (s Scrubber) With(from, to string) Scrubber {
	if slices.ContainsFunc(s, func(r replacement) bool { return string(r.from) == from }) {
		return s
	}
	form := []byte(from)
	return append(slices.Clip(s), replacement{form, []byte(to), leadOf(form), alphabetOf(form)})
}

// KeepsLength reports whether scrubbing leaves every other byte at its offset.
func (s Scrubber) KeepsLength() bool {
	return !slices.ContainsFunc(s, func(r replacement) bool { return len(r.from) != len(r.to) })
}

// Longest returns the length of the longest form.
func (s Scrubber) Longest() (length int) {
	for _, r := range s {
		length = max(length, len(r.from))
	}
	return length
}

// Scrub scrubs a whole text.
func (s Scrubber) Scrub(text string) string {
	clean, _ := s.scrub([]byte(text), true)
	return string(clean)
}

// FindsInAnyCase is for text whose case has been changed, such as a header's name.
func (s Scrubber) FindsInAnyCase(text string) bool {
	return slices.ContainsFunc(s, func(r replacement) bool {
		return len(text) >= len(r.from) && strings.Contains(strings.ToLower(text), strings.ToLower(string(r.from)))
	})
}

// scrub returns the data that is safe to pass on, which is a part of data itself if it has no secret.
// Unless isLast is set, rest is the end that more data could turn into a secret.
func (s Scrubber) scrub(data []byte, isLast bool) (clean, rest []byte) {
	// found has the next match of each form. Each is searched for again only once it has been passed.
	found, mayMatch := make([]int, len(s)), s.hasLongWord(data)
	for i := range found {
		if found[i] = -1; !mayMatch {
			found[i] = len(data)
		}
	}
	for done, undecided := 0, -1; ; {
		if isLast {
			undecided = len(data)
		} else if undecided < done {
			undecided = done + s.undecidedFrom(data[done:])
		}
		first := -1
		for i, r := range s {
			if found[i] < done {
				found[i] = len(data)
				if at := bytes.Index(data[done:], r.from); at >= 0 {
					found[i] = done + at
				}
			}
			if found[i] < undecided && (first < 0 || found[i] < found[first] || found[i] == found[first] && len(r.from) > len(s[first].from)) {
				first = i
			}
		}
		switch {
		case first >= 0:
			clean = append(append(clean, data[done:found[first]]...), s[first].to...)
			done = found[first] + len(s[first].from)
		case done == 0:
			return data[:undecided], data[undecided:]
		default:
			return append(clean, data[done:undecided]...), data[undecided:]
		}
	}
}

// hasLongWord reports whether data has enough bytes of the forms' alphabet in a row to hold one. Most data has not,
// and it looks at few bytes to tell. A filter that knew more of the values would be faster, but could be timed.
func (s Scrubber) hasLongWord(data []byte) bool {
	shortest, widest := len(data)+1, tokenBytes
	for _, r := range s {
		shortest, widest = min(shortest, len(r.from)), max(widest, r.alphabet)
	}
	for start := 0; start+shortest <= len(data); {
		at := start + shortest - 1
		for ; widest.has(data[at]); at-- {
			if at == start {
				return true
			}
		}
		start = at + 1
	}
	return false
}

// undecidedFrom returns where the longest end of data starts that could be the beginning of a form.
//
// A client sees what is held back. If that were only true beginnings, it could have a host echo guesses, and learn
// the value byte by byte. So the answer depends only on a form's length, its lead and its alphabet.
func (s Scrubber) undecidedFrom(data []byte) int {
	start := len(data)
	for _, r := range s {
		for at := len(data) - 1; at >= 0 && at > len(data)-len(r.from) && r.alphabet.has(data[at]); at-- {
			if size := min(len(r.lead), len(data)-at); at < start && bytes.Equal(data[at:at+size], r.lead[:size]) {
				start = at
			}
		}
	}
	return start
}

// leadOf returns the part of a form that a client can learn. It is long enough that few other bytes are held back.
func leadOf(form []byte) []byte {
	const longForm = 16
	if len(form) < longForm {
		return form[:1]
	}
	return form[:2]
}

// alphabet is one of a few sets of bytes. Streams end their messages with bytes that the narrower ones lack.
type alphabet int

const (
	// tokenBytes are printable ASCII, without the space and what ends a value in JSON.
	tokenBytes alphabet = iota
	lineBytes
	allBytes
)

func (a alphabet) has(b byte) bool {
	switch a {
	case tokenBytes:
		return b > ' ' && b < 0x7f && b != '"' && b != ',' && b != ']' && b != '}'
	case lineBytes:
		return b >= ' '
	}
	return true
}

func alphabetOf(form []byte) (a alphabet) {
	for _, b := range form {
		for !a.has(b) {
			a++
		}
	}
	return a
}

// Stream scrubs data that arrives in pieces. It holds back only an unfinished word that starts like a secret.
type Stream struct {
	Scrubber Scrubber
	held     []byte
}

// Next takes a piece, and returns what can be passed on. That may be a part of piece. isLast ends a message.
func (s *Stream) Next(piece []byte, isLast bool) []byte {
	if len(s.held) > 0 {
		piece = append(s.held, piece...)
	}
	clean, rest := s.Scrubber.scrub(piece, isLast)
	s.held = bytes.Clone(rest)
	return clean
}
