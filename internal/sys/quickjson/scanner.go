package quickjson

import (
	"encoding/json"
	"reflect"
	"strings"
	"unicode/utf8"
)

// scanner takes tokens off the front of a document. Its strings share the document's memory.
type scanner struct {
	rest    string
	layouts map[reflect.Type]layout
}

func (s *scanner) atEnd() bool {
	for s.rest != "" && (s.rest[0] == ' ' || s.rest[0] == '\n' || s.rest[0] == '\t' || s.rest[0] == '\r') {
		s.rest = s.rest[1:]
	}
	return s.rest == ""
}

// take reports whether a token comes next, and if so passes it.
func (s *scanner) take(token string) (found bool) {
	if !s.atEnd() {
		s.rest, found = strings.CutPrefix(s.rest, token)
	}
	return found
}

func (s *scanner) list(open, end string, item func() bool) bool {
	if !s.take(open) {
		return false
	}
	if s.take(end) {
		return true
	}
	for item() {
		if !s.take(",") {
			return s.take(end)
		}
	}
	return false
}

func (s *scanner) object(member func(name string) bool) bool {
	return s.list("{", "}", func() bool {
		name, ok := s.text()
		return ok && s.take(":") && member(name)
	})
}

// quoted returns the next string with its quotes, or "". A plain one is ASCII without escapes.
func (s *scanner) quoted() (token string, plain bool) {
	if s.atEnd() || s.rest[0] != '"' {
		return "", false
	}
	plain = true
	for i := 1; i < len(s.rest); i++ {
		switch c := s.rest[i]; {
		case c == '"':
			token, s.rest = s.rest[:i+1], s.rest[i+1:]
			return token, plain
		case c == '\\':
			plain = false
			i++
		case c < ' ', c >= utf8.RuneSelf:
			plain = false
		}
	}
	return "", false
}

func (s *scanner) text() (string, bool) {
	token, plain := s.quoted()
	if plain {
		return token[1 : len(token)-1], true
	}
	var text string
	err := json.Unmarshal([]byte(token), &text)
	return text, err == nil
}

// integer returns the next number's sign and digits, or "". A fraction after them fails as a stray token.
func (s *scanner) integer() string {
	if s.atEnd() {
		return ""
	}
	digits := strings.TrimPrefix(s.rest, "-")
	after := strings.TrimLeft(digits, "0123456789")
	if len(digits)-len(after) > 1 && digits[0] == '0' {
		return ""
	}
	token := s.rest[:len(s.rest)-len(after)]
	s.rest = after
	return token
}
