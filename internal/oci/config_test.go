package oci

import (
	"errors"
	"reflect"
	"testing"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

func TestIgnoredFieldsAreReported(t *testing.T) {
	for process, want := range map[string][]reflect.Type{
		`{}`:                     nil,
		`{"colour": "red"}`:      {reflect.TypeFor[event.UnknownFieldIgnored]()},
		`{"commandLine": "dir"}`: {reflect.TypeFor[event.WindowsFieldsIgnored]()},
	} {
		var got []reflect.Type
		text := `{"root": {"path": "r"}, "linux": {}, "process": ` + process + `}`
		_, err := parseConfig([]byte(text), "/bundle", func(e event.Event) { got = append(got, reflect.TypeOf(e)) })
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v", process, got, err)
		}
	}
}

func TestWrongTypeNamesTheFieldAsTheFileDoes(t *testing.T) {
	for text, want := range map[string]string{`{"process": {"user": {"uid": "0"}}}`: "process.user.uid", `{"root": {"path": 1}}`: "root.path"} {
		_, err := parseConfig([]byte(text), "/bundle", nil)
		if mismatch, ok := errors.AsType[*safejson.TypeError](err); !ok || mismatch.Field != want {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
