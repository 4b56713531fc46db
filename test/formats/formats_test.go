package formats

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestPolicyFile(t *testing.T) {
	forEachRelease(t, func(t *testing.T, fixtures string) {
		policy := testbed.ReadFile(t, fixtures+"/policy.toml")
		h := newHost(t, fixtures)
		path := testbed.WriteFile(t, "/mnt/policy.toml", policy, 0o644)
		if explained := h.lockrun("--policy", path, "--explain", "--", "true"); !strings.HasPrefix(explained, policy) {
			t.Errorf("the policy was read as\n%s", explained)
		}
	})
}

func TestContainerState(t *testing.T) {
	type state struct {
		ID, Status, Bundle string
		Pid                int
		Annotations        map[string]string
	}
	forEachRelease(t, func(t *testing.T, fixtures string) {
		h := newHost(t, fixtures)
		h.prints("fixture-created\nfixture-started\n", "list", "-q")
		for _, id := range []string{"fixture-created", "fixture-started"} {
			// The boot id is not today's, so whatever has the pid now is not the container.
			want := state{id, "stopped", "/mnt/bundle", 0, map[string]string{"example.org/note": "kept", "run.lockrun.policy": `read = ["/bin"]`}}
			if got := decode[state](h, "state", id); !reflect.DeepEqual(got, want) {
				t.Errorf("the state is %+v, want %+v", got, want)
			}
			h.exits(1, "not running", "kill", id, "CONT")
			h.lockrun("delete", id)
			if input := testbed.ReadFile(t, "/mnt/poststop"); !strings.Contains(input, `"id":"`+id+`"`) {
				t.Errorf("the poststop hook of %s did not run; the hooks got %s", id, input)
			}
		}
		h.prints("", "list", "-q")
	})
}

func TestImageStore(t *testing.T) {
	type summary struct {
		Name, ID string
		Layers   int
	}
	forEachRelease(t, func(t *testing.T, fixtures string) {
		h := newHost(t, fixtures)
		images := decode[[]summary](h, "image", "ls", "--json")
		if len(images) != 2 || images[0].Name != "localhost/base:1" || images[1].Name != "localhost/edited:1" || images[1].Layers != 2 {
			t.Fatalf("the images are %+v", images)
		}
		showsEdit := func(box string) {
			h.lockrun("box", "create", box, "--image", "localhost/edited:1", "-r", "/mnt/bin:/bin")
			h.lockrun("box", "cp", box+":/project", "/mnt/"+box)
			h.mustHaveEdit("/mnt/"+box, false)
			h.prints("1234:50\n1234:50\n", "box", "exec", box, "--", "stat", "-c", "%u:%g", "/owned", "/owned/file")
			h.lockrun("box", "rm", box)
		}
		showsEdit("unpacked-then")

		// The box "image" holds the base, so only the upper layer goes.
		h.lockrun("image", "export", "localhost/edited:1", "/mnt/exported.tar")
		removal := decode[struct {
			Images []string
			InUse  []string `json:"in_use"`
		}](h, "image", "prune", "-a", "--json")
		if !slices.Equal(removal.Images, []string{images[1].ID}) || !slices.Equal(removal.InUse, []string{images[0].ID}) {
			t.Errorf("prune did %+v to %+v", removal, images)
		}
		if again := decode[summary](h, "image", "import", "--json", "/mnt/exported.tar", "localhost/edited:1"); again != images[1] {
			t.Errorf("after export and import the image is %+v, want %+v", again, images[1])
		}
		if layers, _ := os.ReadDir("/mnt/lockrun/data/images/layers"); len(layers) != 2 {
			t.Errorf("the import should have shared the stored base layer, but the layers are %v", layers)
		}
		showsEdit("unpacked-now")
	})
}

func TestKeptChanges(t *testing.T) {
	for i, source := range []string{"overlay", "copy"} {
		t.Run(source, func(t *testing.T) {
			forEachRelease(t, func(t *testing.T, fixtures string) {
				h := newHost(t, fixtures)
				sets := decode[[]struct{ ID, State string }](h, "changes", "ls", "--json")
				if len(sets) != 2 || sets[i].State != "kept" {
					t.Fatalf("the kept sets are %+v", sets)
				}
				id := sets[i].ID
				if shown := h.lockrun("changes", "show", id); !strings.Contains(shown, listOfEdit("")) {
					t.Errorf("the set is\n%s", shown)
				}
				if patch := h.lockrun("changes", "show", id, "--patch"); !strings.Contains(patch, " edited\n+more\n") {
					t.Errorf("the patch lacks the edit:\n%s", patch)
				}
				h.exits(125, "conflict", "changes", "apply", id)
				h.lockrun("changes", "apply", id, "--force")
				h.mustHaveEdit("/mnt/project", true)
				h.lockrun("changes", "discard")
				h.prints("[]\n", "changes", "ls", "--json")
			})
		})
	}
}

// forEachBox runs a test on each kind of box. project is where the box has the project.
func forEachBox(t *testing.T, test func(h host, box, project string)) {
	t.Parallel()
	for box, project := range map[string]string{"overlay": "/mnt/project", "copy": "/mnt/project", "image": "/project"} {
		t.Run(box, func(t *testing.T) {
			forEachRelease(t, func(t *testing.T, fixtures string) { test(newHost(t, fixtures), box, project) })
		})
	}
}

// The box "copy" can list and apply its changes only through its copy manifest.
func TestBox(t *testing.T) {
	forEachBox(t, func(h host, box, project string) {
		h.prints("copy\nimage\noverlay\n", "box", "ls", "-q")
		h.prints(listOfEdit(project+"/"), "box", "diff", box, project)
		h.prints("out\n", "box", "logs", box, "1")
		h.exits(0, "err\n", "box", "logs", box, "1")
		h.exits(3, "", "box", "wait", box, "1")

		h.lockrun("box", "start", box)
		h.prints("2\n", "box", "exec", box, "--detach", "--", "sh", "-c", `cat note "$HOME/note"; echo $TYPED $PASSED`)
		h.prints("work\nhome\nyes by-name\n", "box", "logs", box, "2", "-f")
		h.lockrun("box", "fork", box, "fork")
		for _, box := range []string{box, "fork"} {
			h.lockrun("box", "cp", box+":"+project, "/mnt/from-"+box)
			h.mustHaveEdit("/mnt/from-"+box, false)
		}
		if box == "overlay" {
			h.exits(1, "not permitted", "box", "exec", box, "--", "uname") // its seccomp profile
		}
		if box == "image" {
			h.prints("1234:50\n", "box", "exec", box, "--", "stat", "-c", "%u:%g", "/owned/file")
			return
		}
		// Unpacking gave the host's files new ctimes, which count as edits.
		h.lockrun("box", "apply", box, "--force")
		h.mustHaveEdit(project, true)
	})
}

func TestSnapshot(t *testing.T) {
	forEachBox(t, func(h host, box, _ string) {
		readFiles := func() testbed.Tree {
			tree := testbed.ReadTree(h, "/mnt/lockrun/data/boxes/"+box+"/files", true)
			for name, entry := range tree {
				if strings.HasPrefix(entry, "20000 ") {
					tree[name] = "whiteout" // overlayfs hard-links them to each other, and tar does not keep that
				}
			}
			return tree
		}
		first := readFiles() // the release itself restored these from "first"
		h.prints("first\nsecond\n", "box", "snapshot", box)
		h.lockrun("box", "snapshot", box, "today")
		h.lockrun("box", "rollback", box, "second")
		h.prints("later\n", "box", "read", box, "note")

		h.lockrun("box", "snapshot", box, "second", "--delete")
		h.lockrun("box", "rollback", box, "first")
		readFiles().MustEqual(h, "after a rollback", first)

		// Today's snapshot may be in shared layers, so it is compared as the box shows it.
		patch := h.lockrun("box", "diff", box, "--patch")
		h.lockrun("box", "rollback", box, "today")
		h.prints(patch, "box", "diff", box, "--patch")
		h.prints("work\n", "box", "read", box, "note")
	})
}
