package runtime_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// outcome is how a command ended. Its methods are checks that end the test if they fail.
type outcome struct {
	testbed.Outcome
	t *testing.T
}

func finish(t *testing.T, cmd *exec.Cmd) outcome {
	t.Helper()
	return outcome{testbed.Run(t, cmd), t}
}

func (o outcome) exits(code int) outcome {
	o.t.Helper()
	if o.Code != code {
		o.t.Fatalf("want status %d: %v", code, o.Outcome)
	}
	return o
}

func (o outcome) ok() outcome {
	o.t.Helper()
	return o.exits(0)
}

// prints checks for success and this output, ignoring differences in white space.
func (o outcome) prints(want string) outcome {
	o.t.Helper()
	if !reflect.DeepEqual(strings.Fields(o.ok().Stdout), strings.Fields(want)) {
		o.t.Fatalf("want the output %q: %v", want, o.Outcome)
	}
	return o
}

// shows checks for success, and that the output contains each text.
func (o outcome) shows(texts ...string) outcome {
	o.t.Helper()
	return o.ok().contains(o.Stdout, texts)
}

// says checks that stderr contains each text.
func (o outcome) says(texts ...string) outcome {
	o.t.Helper()
	return o.contains(o.Stderr, texts)
}

// fails checks for an exit status above zero, and that stderr contains each text.
func (o outcome) fails(texts ...string) outcome {
	o.t.Helper()
	if o.Code <= 0 || strings.Contains(o.Stderr, "goroutine ") {
		o.t.Fatalf("want an orderly failure: %v", o.Outcome)
	}
	return o.says(texts...)
}

func (o outcome) contains(stream string, texts []string) outcome {
	o.t.Helper()
	for _, text := range texts {
		if !strings.Contains(stream, text) {
			o.t.Fatalf("want %q: %v", text, o.Outcome)
		}
	}
	return o
}

func (o outcome) decode(into any) {
	o.t.Helper()
	if err := json.Unmarshal([]byte(o.ok().Stdout), into); err != nil {
		o.t.Fatalf("%v: %v", err, o.Outcome)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

// isEmpty checks that a directory is empty or does not exist.
func isEmpty(t *testing.T, dir string) {
	t.Helper()
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		t.Fatalf("%s holds %v", dir, entries)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func toJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	testbed.Must(t, err)
	return string(text)
}
