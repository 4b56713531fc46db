package cgroups

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/lockrun/lockrun/test/testbed"
)

func fromJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	testbed.Must(t, json.Unmarshal([]byte(text), &value))
	return value
}

func TestDelegatee(t *testing.T) {
	const (
		cgroup  = `{"type": "cgroup"}`
		user    = cgroup + `, {"type": "user"}`
		mapping = `{"containerID": 1, "hostID": 1000, "size": 10}`
		nobody  = -1
	)
	for _, test := range []struct {
		namespaces, mappings, mode string
		want                       int
	}{
		{cgroup, "", "rw", 5},
		{user, mapping, "rw", 1004},
		{user, "", "rw", nobody},
		{cgroup, "", "ro", nobody},
		{"", "", "rw", nobody},
		{`{"type": "cgroup", "path": "/joined"}`, "", "rw", nobody},
	} {
		spec := fromJSON[specs.Spec](t, `{"process": {"user": {"uid": 5}},
			"mounts": [{"source": "cgroup", "destination": "/sys/fs/cgroup/", "options": ["`+test.mode+`"]}],
			"linux": {"namespaces": [`+test.namespaces+`], "uidMappings": [`+test.mappings+`]}}`)
		if got := delegatee(&spec); (got == nil) != (test.want == nobody) || got != nil && *got != test.want {
			t.Errorf("%+v: got %v", test, valueOf(got))
		}
	}
}

func TestDeviceFilterIsSkippedOnlyWhereItIsUseless(t *testing.T) {
	for text, want := range map[string]bool{
		`{"process": {}, "linux": {}}`:                                                              true,
		`{"process": {"capabilities": {"bounding": ["CAP_KILL"]}}, "linux": {}}`:                    true,
		`{"process": {"capabilities": {"bounding": ["CAP_MKNOD"]}}, "linux": {}}`:                   false,
		`{"process": {}, "linux": {"resources": {"devices": [{"allow": false, "access": "rwm"}]}}}`: false,
	} {
		spec := fromJSON[specs.Spec](t, text)
		config, err := convert("id", &spec, Driver{})
		if testbed.Must(t, err); config.SkipDevices != want {
			t.Errorf("%s: got %v", text, config.SkipDevices)
		}
	}
}

func TestFillPairs(t *testing.T) {
	current := fromJSON[specs.LinuxResources](t, `{"memory": {"limit": 10, "swap": 20}, "cpu": {"quota": 30, "period": 40}}`)
	for change, want := range map[string]string{
		`{}`: `{"memory": {"limit": 10, "swap": 20}, "cpu": {"quota": 30, "period": 40}}`,
		`{"memory": {"limit": 0, "swap": 21, "kernel": 0}, "cpu": {"quota": 31, "period": 0}}`: `{"memory": {"limit": 10, "swap": 21}, "cpu": {"quota": 31, "period": 40}}`,
		`{"memory": {"limit": -1}}`: `{"memory": {"limit": -1}, "cpu": {"quota": 30, "period": 40}}`,
	} {
		if got := fillPairs(current, fromJSON[specs.LinuxResources](t, change)); !reflect.DeepEqual(got, fromJSON[specs.LinuxResources](t, want)) {
			text, _ := json.Marshal(got)
			t.Errorf("%s: got %s", change, text)
		}
	}
}

func TestSubgroups(t *testing.T) {
	top := files{"unified/cgroup.procs": "", "pids/tasks": ""}.create(t)
	c := Container{Location: Location{Dirs: map[string]string{"": top + "/unified", "pids": top + "/pids", "cpu": top + "/gone"}}}
	for _, test := range []struct{ sub, want map[string]string }{
		{nil, map[string]string{"": top + "/unified", "pids": top + "/pids"}},
		{map[string]string{"": "a", "pids": "/b"}, map[string]string{"": top + "/unified/a", "pids": top + "/pids/b"}},
		{map[string]string{"": ".."}, nil},
		{map[string]string{"pids": "../pids2"}, nil},
		{map[string]string{"cpu": "a"}, nil},
	} {
		if got, err := c.Subgroups(test.sub, 0); !reflect.DeepEqual(got, test.want) || (err == nil) != (test.want != nil) {
			t.Errorf("%v: got %v, %v", test.sub, got, err)
		}
	}
}

func TestIsNearPidsLimit(t *testing.T) {
	for limit, want := range map[string]bool{"": false, "max": false, "7": false, "6": true, "0": true} {
		if got := IsNearPidsLimit(files{"pids.max": limit, "pids.current": "5"}.create(t)); got != want {
			t.Errorf("5 of %q: got %v", limit, got)
		}
	}
}
