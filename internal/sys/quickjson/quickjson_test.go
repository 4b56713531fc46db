package quickjson

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
)

type process struct {
	specs.Process
	Extra uint8
}

type document struct {
	specs.Spec
	Process *process  `json:"process"`
	Created time.Time `json:"created"`
	Quoted  struct {
		Number int `json:",string"`
	} `json:"quoted"`
	Bytes   []byte `json:"bytes"`
	Skipped string `json:"-"`
}

// samples says of each text whether Decode takes it.
var samples = map[string]bool{
	`{}`:                    true,
	" {\"mounts\" : [ ]}\n": true,
	`{"hostname":"a\n\u00e9\"é","annotations":{"a":"1","a":"2","":""}}`:      true,
	`{"process":{"Extra":255,"terminal":false,"oomScoreAdj":-0,"env":[""]}}`: true,
	`{"linux":{"resources":{"blockIO":{"weightDevice":[{"major":8}]}}}}`:     true,
	`{"created":"2026-01-02T03:04:05Z"}`:                                     true,

	``: false, `null`: false, `[]`: false, `{} {}`: false, `{"mounts":[{},]}`: false, `{"hostname":"a",}`: false,
	`{"hostname":"a`: false, "{\"hostname\":\"\n\"}": false, `{"hostname":"\x"}`: false, `{"hostname":1}`: false,
	`{"Hostname":"a"}`: false, `{"unknown":1}`: false, `{"-":"a"}`: false, `{"":1}`: false, `{"quoted":{"Number":1}}`: false,
	`{"root":{"path":"a"},"root":{"readonly":true}}`: false, `{"created":"soon"}`: false, `{"bytes":"YQ=="}`: false,
	`{"process":{"Extra":256}}`: false, `{"process":{"Extra":01}}`: false, `{"process":{"Extra":1.0}}`: false,
	`{"process":{"Extra":1e1}}`: false, `{"process":{"Extra":+1}}`: false, `{"process":{"terminal":truefalse}}`: false,
	`{"process":{"user":{"uid":null}}}`: false, `{"process":{"user":{"uid":-1}}}`: false,
	`{"process":{"user":{"uid":4294967296}}}`: false, `{"process":{"env":[null]}}`: false,
}

// decodeAndCompare returns whether Decode took the text, and holds it to encoding/json either way.
func decodeAndCompare(t *testing.T, text []byte) bool {
	t.Helper()
	var got, want document
	taken := Decode(text, &got)
	if taken {
		strict := json.NewDecoder(bytes.NewReader(text))
		strict.DisallowUnknownFields()
		if err := strict.Decode(&want); err != nil || !json.Valid(text) {
			t.Fatalf("took %q, which encoding/json refuses: %v", text, err)
		}
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%q: got %+v, want %+v", text, got, want)
	}
	return taken
}

func dockerConfig(t testing.TB) []byte {
	spec := &specs.Spec{Process: &specs.Process{Args: []string{"sh"}, Capabilities: &specs.LinuxCapabilities{}}}
	profile, err := seccomp.GetDefaultProfile(spec)
	if err != nil {
		t.Fatal(err)
	}
	spec.Linux = &specs.Linux{Seccomp: profile}
	text, err := json.MarshalIndent(spec, "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestOnlyPlainDocumentsAreTaken(t *testing.T) {
	for text, want := range samples {
		if taken := decodeAndCompare(t, []byte(text)); taken != want {
			t.Errorf("%q: taken: %t", text, taken)
		}
	}
	if !decodeAndCompare(t, dockerConfig(t)) {
		t.Error("a config with Docker's profile is left to encoding/json")
	}
}

func TestUnmarshalKeepsWhatIsThere(t *testing.T) {
	root := specs.Root{Path: "kept"}
	if err := Unmarshal([]byte(`{"Readonly":true}`), &root); err != nil || root != (specs.Root{Path: "kept", Readonly: true}) {
		t.Errorf("got %+v, %v", root, err)
	}
}

func FuzzDecode(f *testing.F) {
	for text := range samples {
		f.Add([]byte(text))
	}
	f.Add(dockerConfig(f))
	f.Fuzz(func(t *testing.T, text []byte) { decodeAndCompare(t, text) })
}
