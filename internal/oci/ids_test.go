package oci

import "testing"

func TestNullID(t *testing.T) {
	for text, refused := range map[string]bool{
		`{"process": {"user": {"uid": null}}}`:                         true,
		`{"user": {"gid": null}}`:                                      true,
		`{"user": {"additionalGids": [5, null]}}`:                      true,
		`{"linux": {"uidMappings": [{"hostID": null}]}}`:               true,
		`{"mounts": [{"gidMappings": [{"containerID": null}]}]}`:       true,
		`{"user": {"uid": 0, "additionalGids": null}}`:                 false,
		`{"linux": {"devices": [{"path": "/dev/null", "uid": null}]}}`: false,
	} {
		if field := nullID([]byte(text)); (field != "") != refused {
			t.Errorf("%s: got %q", text, field)
		}
	}
}
