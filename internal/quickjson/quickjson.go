// Package quickjson reads plain JSON into structs without the work that encoding/json does on first
// meeting a type, which for an OCI config takes longer than making the container's namespaces.
//
// It decides nothing. It takes only documents that encoding/json reads to the same value without an
// error or an unknown field, and leaves every other to that package.
package quickjson

import (
	"encoding"
	"encoding/json"
	"reflect"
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
	s := scanner{rest: string(text)}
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
	switch v.Addr().Interface().(type) {
	case json.Unmarshaler, encoding.TextUnmarshaler, *json.Number:
		return s.delegate(v)
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return s.value(v.Elem(), depth+1)
	case reflect.Struct:
		return s.object(func(name string) bool {
			field := fieldNamed(v, name)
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

// fieldNamed finds a struct's own field, or else one of the single struct that it embeds.
func fieldNamed(v reflect.Value, name string) reflect.Value {
	var embedded []int
	for i := range v.NumField() {
		field := v.Type().Field(i)
		tagged, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case field.Anonymous && tagged == "":
			embedded = append(embedded, i)
		case !field.IsExported(), tagged == "-":
		case tagged == name && name != "", tagged == "" && field.Name == name:
			if strings.Contains(options, "string") {
				return reflect.Value{}
			}
			return v.Field(i)
		}
	}
	if len(embedded) == 1 && v.Field(embedded[0]).Kind() == reflect.Struct {
		return fieldNamed(v.Field(embedded[0]), name)
	}
	return reflect.Value{}
}
