package lockrun_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	lockrun "github.com/lockrun/lockrun/clients/go"
)

// step is one call of a case. ../cases/README.md describes the format.
type step struct {
	Call, Box string
	Args      []string
	Options   map[string]any
	Input     *string
	Repeat    int
	Want      any
	Error     lockrun.Code
	Cancel    bool
}

func readShared[T any](name string) (value T) {
	check(json.Unmarshal(must(os.ReadFile("../cases/"+name)), &value))
	return value
}

func TestCases(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	for _, c := range readShared[[]struct {
		Name    string
		Options map[string]any
		Steps   []step
	}]("cases.json") {
		t.Run(c.Name, func(t *testing.T) {
			defer failOnPanic(t)
			t.Parallel()
			r := runner{client: newClient(t), boxes: map[string]*lockrun.Box{}}
			r.boxes["absent"] = must(r.client.CreateBox(t.Context(), "absent", nil))
			check(r.boxes["absent"].Close())
			r.boxes["case"] = must(r.client.CreateBox(t.Context(), "case", optionsOf[lockrun.BoxOptions](step{Options: c.Options})))
			for i, s := range c.Steps {
				if err := r.take(t.Context(), s); err != nil {
					t.Fatalf("step %d, %s %.200q: %.2000v", i+1, s.Call, s.Args, err)
				}
			}
		})
	}
}

type runner struct {
	client *lockrun.Client
	boxes  map[string]*lockrun.Box
}

func (r runner) take(ctx context.Context, s step) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var stdout io.Writer
	var wanted error
	if s.Cancel {
		stdout, wanted = writerFunc(func([]byte) error { cancel(); return nil }), context.Canceled
	} else if s.Error != "" {
		wanted = s.Error
	}
	got, err := r.call(ctx, s, stdout)
	if !errors.Is(err, wanted) {
		return fmt.Errorf("got the error %q, want %q", fmt.Sprint(err), fmt.Sprint(wanted))
	}
	switch value := got.(type) {
	case []byte:
		got = string(value)
	case *lockrun.Result:
		if value != nil {
			fields := asJSON(value).(map[string]any)
			fields["stdout"], fields["stderr"], fields["output"] = string(value.Stdout), string(value.Stderr), value.Output()
			got = fields
		}
	}
	if err != nil {
		got = err.Error()
	}
	if s.Want != nil && !matches(asJSON(got), s.Want) {
		return fmt.Errorf("want %v, got %v", s.Want, asJSON(got))
	}
	return nil
}

func (r runner) call(ctx context.Context, s step, stdout io.Writer) (got any, err error) {
	box := r.boxes[cmp.Or(s.Box, "case")]
	var input io.Reader
	if s.Input != nil {
		input = strings.NewReader(strings.Repeat(*s.Input, max(s.Repeat, 1)))
	}
	remember := func(box *lockrun.Box, err error) (any, error) {
		if err == nil {
			r.boxes[box.Name()] = box
		}
		return nil, err
	}
	switch s.Call {
	case "run":
		options := optionsOf[lockrun.RunOptions](s)
		options.Stdin, options.Stdout = input, stdout
		return r.client.Run(ctx, s.Args, options)
	case "exec":
		options := optionsOf[lockrun.ExecOptions](s)
		options.Stdin, options.Stdout = input, stdout
		return box.Exec(ctx, s.Args, options)
	case "sh":
		options := optionsOf[lockrun.ShOptions](s)
		options.Stdout = stdout
		return box.Sh(ctx, s.Args[0], options)
	case "code":
		return box.Code(ctx, s.Args[0], optionsOf[lockrun.CodeOptions](s))
	case "spawn":
		return box.Spawn(ctx, s.Args, optionsOf[lockrun.SpawnOptions](s))
	case "send":
		return nil, box.Send(ctx, s.Args[0], input, optionsOf[lockrun.SendOptions](s))
	case "kill":
		return nil, box.Kill(ctx, s.Args[0], optionsOf[lockrun.KillOptions](s))
	case "wait":
		return box.Wait(ctx, s.Args[0], optionsOf[lockrun.WaitOptions](s))
	case "logs":
		return box.Logs(ctx, s.Args[0], optionsOf[lockrun.LogOptions](s))
	case "read":
		return box.ReadFile(ctx, s.Args[0], optionsOf[lockrun.FileOptions](s))
	case "write":
		return nil, box.Write(ctx, s.Args[0], input, optionsOf[lockrun.FileOptions](s))
	case "mkdir":
		return box.Mkdir(ctx, s.Args[0], optionsOf[lockrun.FileOptions](s))
	case "remove":
		return nil, box.Remove(ctx, s.Args[0], optionsOf[lockrun.RemoveOptions](s))
	case "move":
		return box.Move(ctx, s.Args[0], s.Args[1], optionsOf[lockrun.FileOptions](s))
	case "stat":
		return box.Stat(ctx, s.Args[0], optionsOf[lockrun.StatOptions](s))
	case "files":
		return box.Files(ctx, s.Args[0], optionsOf[lockrun.FileOptions](s))
	case "create":
		return remember(r.client.CreateBox(ctx, s.Args[0], optionsOf[lockrun.BoxOptions](s)))
	case "fork":
		return remember(box.Fork(ctx, s.Args[0], optionsOf[lockrun.ForkOptions](s)))
	case "snapshot":
		return nil, box.Snapshot(ctx, s.Args[0])
	case "rollback":
		return nil, box.Rollback(ctx, s.Args[0])
	case "update":
		return box.Update(ctx, optionsOf[lockrun.UpdateOptions](s))
	case "stop":
		return nil, box.Stop(ctx)
	case "start":
		return nil, box.Start(ctx)
	case "rm":
		return nil, box.Destroy(ctx, optionsOf[lockrun.ForceOptions](s))
	case "ls":
		return r.client.ListBoxes(ctx, optionsOf[lockrun.BoxOptions](s).Label...)
	case "diff":
		return box.Diff(ctx, "/")
	}
	return nil, errors.New("the runner lacks this call")
}

// fieldsByFlag returns the fields of a struct of options.
func fieldsByFlag(options reflect.Type) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(options) {
		fields[field.Tag.Get("flag")] = field
	}
	return fields
}

func optionsOf[T any](s step) *T {
	options := new(T)
	for flag, value := range s.Options {
		field, found := fieldsByFlag(reflect.TypeFor[T]())[flag]
		if !found {
			panic(fmt.Sprintf("%T lacks --%s", options, flag))
		}
		if pairs, isObject := value.(map[string]any); isObject {
			var list []string
			for key, item := range pairs {
				list = append(list, fmt.Sprint(key, "=", item))
			}
			value = list
		} else if field.Type == reflect.TypeFor[time.Duration]() {
			value = cmp.Or(time.Duration(value.(float64)*float64(time.Second)), lockrun.NoLimit)
		}
		check(json.Unmarshal(must(json.Marshal(value)), reflect.ValueOf(options).Elem().FieldByIndex(field.Index).Addr().Interface()))
	}
	return options
}

func asJSON(value any) (plain any) {
	check(json.Unmarshal(must(json.Marshal(value)), &plain))
	return plain
}

func matches(got, want any) bool {
	switch want := want.(type) {
	case []any:
		list, isList := got.([]any)
		return isList && slices.EqualFunc(list, want, matches)
	case map[string]any:
		if text, isText := got.(string); isText {
			part, _ := want["contains"].(string)
			return part != "" && strings.Contains(text, part) || want["length"] == float64(len(text))
		}
		object, _ := got.(map[string]any)
		for key, item := range want {
			if value, found := object[key]; !found || !matches(value, item) {
				return false
			}
		}
		return true
	}
	return got == want
}
