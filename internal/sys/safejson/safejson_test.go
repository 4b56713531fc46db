package safejson

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	var into struct{ Count int }
	for text, want := range map[string]string{
		"":                       "line 1: unexpected end",
		"{\n\n,}":                "line 3: invalid character",
		"{\n\"Count\": \"1\"\n}": "line 2: Count cannot be string",
		"[]":                     "line 1: the document cannot be array",
	} {
		if err := Decode([]byte(text), &into); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
	if err := Decode([]byte(`{"Count": 3}`), &into); err != nil || into.Count != 3 {
		t.Errorf("got %+v, %v", into, err)
	}
}

func FuzzName(f *testing.F) {
	f.Add("é\x1b\xff\"")
	f.Add("é\x1b\"")
	f.Add(`{"bytes": 1}`)
	f.Fuzz(func(t *testing.T, text string) {
		var got Name
		_ = Decode([]byte(text), &got)
		encoded, _ := json.Marshal(Name(text))
		if err := Decode(encoded, &got); err != nil || string(got) != text {
			t.Fatalf("%q was read as %q, %v", encoded, got, err)
		}
	})
}
