package protocol

import (
	"encoding/binary"
	"errors"
	"strconv"
)

// Message is a request or a reply. On the wire it is its size, and then its verb and each field's name and value, each after
// its length. Sizes and lengths are little-endian 32-bit numbers. Unlike JSON, that carries any bytes, and costs nothing on first use.
type Message struct {
	Verb Verb
	Fields
	// FDs are the descriptors that came with it, which the receiver must close.
	FDs []int
}

// Fields holds names and values in turn. A name may repeat.
type Fields []string

// With appends a field for each value.
func (f Fields) With(name Field, values ...string) Fields {
	for _, value := range values {
		f = append(f, string(name), value)
	}
	return f
}

// WithNumber appends a field for [Fields.Number].
func (f Fields) WithNumber(name Field, value int64) Fields {
	return f.With(name, strconv.FormatInt(value, 10))
}

// WithFlag appends a field for [Fields.Has], if set is true.
func (f Fields) WithFlag(name Field, set bool) Fields {
	if set {
		return f.With(name, "1")
	}
	return f
}

// All returns each value of a field.
func (f Fields) All(name Field) (values []string) {
	for i := 0; i+1 < len(f); i += 2 {
		if f[i] == string(name) {
			values = append(values, f[i+1])
		}
	}
	return values
}

// Get returns the first value of a field, or "".
func (f Fields) Get(name Field) string {
	if values := f.All(name); len(values) > 0 {
		return values[0]
	}
	return ""
}

// Has reports whether a field is there and not empty.
func (f Fields) Has(name Field) bool { return f.Get(name) != "" }

// Number returns the value of a field, or 0.
func (f Fields) Number(name Field) int64 {
	number, _ := strconv.ParseInt(f.Get(name), 10, 64)
	return number
}

func (m Message) encode() []byte {
	data := make([]byte, 4, 256)
	for _, word := range append([]string{string(m.Verb)}, m.Fields...) {
		data = append(binary.LittleEndian.AppendUint32(data, uint32(len(word))), word...)
	}
	binary.LittleEndian.PutUint32(data, uint32(len(data)-4))
	return data
}

// ErrMalformed is for a message that breaks the protocol.
var ErrMalformed = errors.New("a malformed message")

// decode reads what follows the size.
func decode(data []byte) (Message, error) {
	var words []string
	for len(data) > 0 {
		if len(data) < 4 || uint64(binary.LittleEndian.Uint32(data)) > uint64(len(data)-4) {
			return Message{}, ErrMalformed
		}
		end := 4 + int(binary.LittleEndian.Uint32(data))
		words, data = append(words, string(data[4:end])), data[end:]
	}
	if len(words)%2 == 0 {
		return Message{}, ErrMalformed
	}
	return Message{Verb: Verb(words[0]), Fields: words[1:]}, nil
}
