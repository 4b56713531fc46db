// Package quickjson reads plain JSON into structs without the work that encoding/json does on first
// meeting a type. That saves 5% of an OCI run, and goccy/go-json and json-iterator are slower still
// (see docs/performance.md).
//
// It never changes a result. It accepts only documents that encoding/json reads to the same value without an
// error or an unknown field, and leaves every other to that package.
package quickjson

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

const maxDepth = 32

// Unmarshal is [json.Unmarshal].
func Unmarshal(text []byte, into any) error {
	if Decode(text, into) {
		return nil
	}
	return json.Unmarshal(text, into)
}

// Decode fills the zero value that into points to. If it cannot, it changes nothing and returns false:
// at a null, an unknown or repeated field, a name in another case, and any error.
func Decode(text []byte, into any) bool {
	pointer := reflect.ValueOf(into)
	if pointer.Kind() != reflect.Pointer || pointer.IsNil() || !pointer.Elem().IsZero() {
		return false
	}
	s := scanner{rest: string(text), layouts: map[reflect.Type]layout{}}
	if s.value(pointer.Elem(), 0) && s.atEnd() {
		return true
	}
	pointer.Elem().SetZero()
	return false
}

func (s *scanner) value(v reflect.Value, depth int) bool {
	if depth > maxDepth || s.take("null") {
		return false
	}
	switch pointer := v.Addr().Interface().(type) {
	case *[]string: // most of a seccomp profile
		return s.texts(pointer)
	case json.Unmarshaler, encoding.TextUnmarshaler, *json.Number:
		return s.delegate(v)
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return s.value(v.Elem(), depth+1)
	case reflect.Struct:
		return s.object(func(name string) bool {
			field := s.field(v, name)
			return field.IsValid() && field.IsZero() && s.value(field, depth+1)
		})
	case reflect.Map:
		return s.entries(v, depth)
	case reflect.Slice:
		return s.elements(v, depth)
	default:
		return s.scalar(v)
	}
}

func (s *scanner) scalar(v reflect.Value) bool {
	switch {
	case v.Kind() == reflect.String:
		text, ok := s.text()
		v.SetString(text)
		return ok
	case v.Kind() == reflect.Bool:
		v.SetBool(s.take("true"))
		return v.Bool() || s.take("false")
	case v.CanInt():
		number, err := strconv.ParseInt(s.integer(), 10, v.Type().Bits())
		v.SetInt(number)
		return err == nil
	case v.CanUint():
		number, err := strconv.ParseUint(s.integer(), 10, v.Type().Bits())
		v.SetUint(number)
		return err == nil
	}
	return false
}

// delegate hands a string to a type that reads itself, such as a time.
func (s *scanner) delegate(v reflect.Value) bool {
	quoted, _ := s.quoted()
	return json.Unmarshal([]byte(quoted), v.Addr().Interface()) == nil
}

func (s *scanner) texts(into *[]string) bool {
	*into = []string{}
	return s.list("[", "]", func() bool {
		text, ok := s.text()
		*into = append(*into, text)
		return ok
	})
}

func (s *scanner) elements(v reflect.Value, depth int) bool {
	v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	return s.list("[", "]", func() bool {
		last := v.Len()
		v.Grow(1)
		v.SetLen(last + 1)
		return s.value(v.Index(last), depth+1)
	})
}

func (s *scanner) entries(v reflect.Value, depth int) bool {
	if v.Type().Key() != reflect.TypeFor[string]() {
		return false
	}
	v.Set(reflect.MakeMap(v.Type()))
	return s.object(func(key string) bool {
		entry := reflect.New(v.Type().Elem()).Elem()
		ok := s.value(entry, depth+1)
		v.SetMapIndex(reflect.ValueOf(key), entry)
		return ok
	})
}

// layout is a struct type's fields by name, and the places of the structs that it embeds.
type layout struct {
	names    []string
	embedded []int
}

func (s *scanner) layoutOf(t reflect.Type) layout {
	l, known := s.layouts[t]
	if known {
		return l
	}
	l.names = make([]string, t.NumField())
	for i := range l.names {
		field := t.Field(i)
		tagged, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case field.Anonymous && tagged == "":
			l.embedded = append(l.embedded, i)
		case strings.Contains(options, "string"):
			return layout{}
		case field.IsExported() && tagged != "-":
			l.names[i] = cmp.Or(tagged, field.Name)
		}
	}
	s.layouts[t] = l
	return l
}

// field finds a struct's own field, or else one of the single struct that it embeds.
func (s *scanner) field(v reflect.Value, name string) reflect.Value {
	l := s.layoutOf(v.Type())
	if i := slices.Index(l.names, name); i >= 0 && name != "" {
		return v.Field(i)
	}
	if len(l.embedded) == 1 && v.Field(l.embedded[0]).Kind() == reflect.Struct {
		return s.field(v.Field(l.embedded[0]), name)
	}
	return reflect.Value{}
}
