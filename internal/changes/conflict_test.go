package changes

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/internal/event"
)

func (f *fixture) applyIsKept() *KeptError {
	f.t.Helper()
	_, err := Apply([]Tree{f.tree})
	kept, ok := errors.AsType[*KeptError](err)
	if !ok {
		f.t.Fatalf("got %v, want the changes to be kept", err)
	}
	return kept
}

func TestConflicts(t *testing.T) {
	for _, test := range []struct{ name, inside, onHost, want string }{
		{"both edit", `echo 1 > a`, `echo 2 > a`, "a"},
		{"host hides its edit", `echo 1 > a`, `cp -p a ../t; echo 2 > a; touch -r ../t a`, "a"},
		{"both add", `echo 1 > n`, `echo 2 > n`, "n"},
		{"host edits a deleted file", `rm -r d`, `echo 2 > d/sub/y`, "d/sub/y"},
		{"host adds to a deleted directory", `rm -r d`, `echo 2 > d/n; mkdir d/sub/m`, "d/n d/sub/m"},
		{"host deletes an edited file", `echo 1 >> a`, `rm a`, "a"},
		{"host deletes the directory", `echo 1 > d/sub/n`, `rm -r d/sub`, "d/sub"},
		{"host links the directory away", `echo 1 > empty/n`, `rmdir empty; ln -s .. empty`, "empty"},
		{"host swaps the directory", `echo 1 > d/x`, `mv d ../d; mv ../spare d`, "d/x"},
		{"host makes a directory of a file", `echo 1 > a`, `rm a; mkdir a; touch a/f`, "a/f"},
		{"both set a mode", `chmod 700 d`, `chmod 750 d`, "d"},
	} {
		t.Run(test.name, func(t *testing.T) {
			inBothForms(t, project+`; mkdir ../spare; echo other > ../spare/x; cp -a d/sub ../spare; touch -d yesterday ../spare`, func(f *fixture) {
				want := f.inside(`echo first > 0; ` + test.inside + "; " + survey)
				before := f.onHost(test.onHost + "; " + survey)
				kept := f.applyIsKept()
				f.same("the conflicts", strings.ReplaceAll(strings.Join(kept.Conflicts, " "), f.host+"/", ""), test.want)
				f.same("the host", f.onHost(survey), before)

				f.run(f.top, "rm -rf upper")
				if _, err := ApplyKept(kept.ID, false, nil); err == nil {
					t.Error("the second try found no conflict")
				}
				_, err := ApplyKept(kept.ID, true, nil)
				must(t, err)
				if test.want == "d/sub" { // what the sandbox left alone stays deleted
					want = regexp.MustCompile(`./d/sub/y .*\n`).ReplaceAllString(want, "")
				}
				f.same("the host after forcing", f.onHost(survey), want)
			})
		})
	}
}

func TestWhatIsNoConflict(t *testing.T) {
	for _, test := range []struct{ name, inside, onHost, want string }{
		{"other files", `echo 1 > a; echo 1 > n; echo 1 > d/n`, `echo 2 > b; echo 2 > m; rm d/x`, "a:1 b:2 d/n:1 d/sub/y:y m:2 n:1"},
		{"the same result", `echo 1 > a; echo 1 > n; rm -r d`, `echo 1 > a; echo 1 > n; rm d/x`, "a:1 b:b n:1"},
		{"the same new directory", `mkdir n; echo 1 > n/1; rm -r d`, `mkdir n; echo 2 > n/2`, "a:a b:b n/1:1 n/2:2"},
		{"a rename beside the host's new file", `mv a c; ln b e; rm -r d`, `echo 2 > m`, "b:b c:a e:b m:2"},
		{"the host deletes what was only read", `touch d; echo 1 > a`, `rm -r d`, "a:1 b:b"},
	} {
		t.Run(test.name, func(t *testing.T) {
			inBothForms(t, project, func(f *fixture) {
				f.inside(test.inside)
				f.onHost(test.onHost)
				f.apply()
				f.same("the host", f.onHost(`grep -r . | sort | xargs`), test.want+"\n")
			})
		})
	}
}

func TestNowDividesChanges(t *testing.T) {
	f := newHost(t, "")
	top, err := asTop(openOwn(f.host))
	must(t, err)
	defer func() { _ = top.Close() }()
	for range 20 {
		must(t, os.WriteFile(f.host+"/before", []byte("x"), 0o644))
		since := Now().UnixNano()
		must(t, os.WriteFile(f.host+"/after", []byte("x"), 0o644))
		before, _ := top.Lstat("before")
		after, _ := top.Lstat("after")
		if changedAfter(before, since) || !changedAfter(after, since) {
			t.Fatalf("%d does not divide %d from %d", since, before.Ctime, after.Ctime)
		}
	}
}

func TestConflictInOneTreeStopsAll(t *testing.T) {
	first, second := newCopy(t, project), newCopy(t, project)
	first.inside(`echo 1 > a`)
	second.inside(`echo 1 > a`)
	second.onHost(`echo 2 > a`)
	if list, err := Apply([]Tree{first.tree, second.tree}); err == nil || len(list) != 2 {
		t.Fatalf("got %v and %v", list, err)
	}
	first.same("the first tree", first.onHost(`cat a`), "a\n")
}

func TestHostChangesWhileChangesAreKept(t *testing.T) {
	f := newCopy(t, project)
	f.inside(`echo 1 > a; echo 1 > b; rm -r d`)
	f.onHost(`echo 2 > a`)
	id := f.applyIsKept().ID
	f.onHost(`echo 1 > a; echo 2 > b; touch d/n`)
	details, err := ShowKept(id)
	must(t, err)
	f.same("the conflicts", strings.Join(details.Conflicts, " "), f.host+"/b "+f.host+"/d/n")
}

func TestApplyingAgain(t *testing.T) {
	inBothForms(t, project, func(f *fixture) {
		want := f.inside(`echo 1 > a; rm b; mkdir b n; echo 1 > n/f; ` + survey)
		f.onHost(`echo 2 > a`)
		first, id := f.applyIsKept().ID, f.applyIsKept().ID
		if _, err := ShowKept(first); !errors.Is(err, ErrNotKept) {
			t.Errorf("got %v for the set that was replaced", err)
		}
		f.same("the store", f.run(f.top, `ls home/data/changes`), id+"\n")

		// As a kill leaves it.
		f.onHost(`echo 1 > a; rm b; mkdir -m 700 n; touch n/.lockrun-` + id + ` ../home/data/changes/` + id + `/started`)
		var reported []event.Event
		for _, dir := range []string{f.host, f.top} {
			ReportUnfinished(dir, func(e event.Event) { reported = append(reported, e) })
		}
		if len(reported) != 1 || reported[0] != (event.UnfinishedApply{Dir: f.host, ID: id}) {
			t.Errorf("reported %v", reported)
		}
		f.apply()
		f.same("the host", f.onHost(survey), want)
	})
}

func TestDiscardTidies(t *testing.T) {
	f := newCopy(t, project)
	f.inside(`echo 1 > d/x`)
	want := f.onHost(`echo 2 > d/x; ` + survey)
	id := f.applyIsKept().ID
	f.onHost(`touch d/.lockrun-` + id + ` ../home/data/changes/` + id + `/started; mkdir ../home/data/changes/0123abcd`)
	must(t, Discard(id))
	f.same("the host", f.onHost(survey), want)
	f.same("the store", f.run(f.top, `ls home/data/changes`), "")
	if err := Discard("../../host"); !errors.Is(err, ErrNotKept) {
		t.Errorf("got %v for a path as the id", err)
	}
}
