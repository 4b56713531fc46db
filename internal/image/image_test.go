package image

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func importBase(t *testing.T) *Image {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("an ordinary user's unpacking needs the lockrun binary; test/images covers it")
	}
	t.Setenv("LOCKRUN_HOME", t.TempDir())
	archive, err := os.Open(testbed.SavedImage(t, `{"Cmd":["old"],"Labels":{"kept":"yes"}}`, testbed.Layer(t, "a text=a", "b text=b")))
	testbed.Must(t, err)
	defer archive.Close()
	_, err = Import(archive, "base", "", "", nil)
	testbed.Must(t, err)
	base, err := openStored("base")
	testbed.Must(t, err)
	t.Cleanup(base.Close)
	return base
}

func TestCommit(t *testing.T) {
	base := importBase(t)
	id, err := Commit("new", base.ID, bytes.NewReader(testbed.Layer(t, ".wh.a", "c symlink=/b")), Config{Env: []string{"A=1"}})
	testbed.Must(t, err)
	base.Close()
	testbed.Must(t, Remove("base", NewRemoval()))
	image, err := openStored("new")
	testbed.Must(t, err)
	defer image.Close()
	if image.ID != id || image.Resolve("/a") != "" || string(image.ReadFile("/c", 1)) != "b" || image.ReadFile("/c", 0) != nil {
		t.Errorf("the new image is not the base with the layer: %+v", image)
	}
	var exported strings.Builder
	testbed.Must(t, Export("new", &exported))
	if !strings.Contains(exported.String(), `"config":{"Env":["A=1"],"Labels":{"kept":"yes"}}`) {
		t.Errorf("the configuration should have the new Env, no Cmd, and the labels: %+v", image.Config)
	}
}

func TestHoldLastsAsLongAsTheHolder(t *testing.T) {
	base, holder := importBase(t), t.TempDir()
	testbed.Must(t, base.Hold(holder))
	base.Close()
	testbed.Must(t, errors.Join(Remove("base", NewRemoval()), Prune(true, NewRemoval())))
	held, err := Open(base.ID, nil)
	testbed.Must(t, err)
	if held.Resolve("/a") == "" {
		t.Error("a held image lost its layer")
	}
	held.Close()
	testbed.Must(t, errors.Join(os.Remove(holder), Prune(false, NewRemoval())))
	if _, err := Open(base.ID, nil); !errors.Is(err, ErrNotStored) {
		t.Errorf("without its holder the image should go, but opening it gives %v", err)
	}
}
