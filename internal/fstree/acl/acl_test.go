package acl

import "testing"

func parse(text string) List { return InTar(map[string]string{"SCHILY.acl.access": text}, Access) }

func TestNarrowGivesNobodyMore(t *testing.T) {
	for _, test := range []struct {
		text       string
		mode, want uint32
	}{
		{"", 0o664, 0o664},
		{"user::rw-,group::---,user:7:rw-,mask::rw-,other::---", 0o660, 0o600},
		{"user::rwx,group::r-x,user:7:rwx,mask::rwx,other::r-x", 0o2775, 0o2755},
		{"user::rw-\nuser:bob:---\ngroup::r--\nmask::r--\nother::r--\n", 0o644, 0o600},
		{"user::rw-,group::rw-,group:staff:---:50,mask::r--,other::r--", 0o644, 0o640},
		{"user::rw-,group::rw-,user:7:rw-,mask::r--,other::rw-", 0o646, 0o644},
		{"damaged", 0o666, 0o600},
	} {
		if got := parse(test.text).Narrow(test.mode); got != test.want {
			t.Errorf("%q narrows %o to %o, want %o", test.text, test.mode, got, test.want)
		}
	}
}

func TestIDsComeOnlyFromTheSameShape(t *testing.T) {
	known := parse("user::rw-,user:7:r--,group::---,mask::r--,other::---")
	afterChmod := parse("user::rwx,user:bob:r--,group::---,mask::r-x,other::---")
	if want := parse("user::rwx,user:7:r--,group::---,mask::r-x,other::---"); string(afterChmod.WithIDsOf(known)) != string(want) {
		t.Errorf("got %x, want %x", afterChmod.WithIDsOf(known), want)
	}
	if parse("user::rw-,user:bob:rw-,group::---,mask::rw-,other::---").WithIDsOf(known).HasAllIDs() {
		t.Error("user 7 was given more rights")
	}
}
