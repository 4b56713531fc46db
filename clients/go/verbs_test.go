package lockrun_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	lockrun "github.com/lockrun/lockrun/clients/go"
)

// These tests cover what the shared cases do not.

func TestOptionsOfEachTypeReachLockrun(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	client := newClient(t)
	client.Dir = must(filepath.EvalSymlinks(t.TempDir()))
	text := must(client.Explain(t.Context(), &lockrun.RunOptions{Apply: "keep", Policy: lockrun.Policy{
		Cow: []string{"."}, Pids: 77, CPUs: 0.5, Timeout: 90500 * time.Millisecond, Memory: "64M", Why: true, Flags: []string{"-m", "32M"},
	}}))
	for _, want := range []string{`"` + client.Dir + `"`, `apply = "keep"`, "pids = 77", "cpus = 0.5", `timeout = "1m30.5s"`, `memory = "32M"`, "why = true"} {
		contains(t, text, want)
	}
	_, err := client.Run(t.Context(), []string{"true"}, &lockrun.RunOptions{Policy: lockrun.Policy{Timeout: -time.Second}})
	contains(t, err, `"-1s"`)
	_, err = client.Run(t.Context(), []string{"echo", strings.Repeat("x", 2<<20)}, nil)
	contains(t, err, "the limit is 1048576")
}

func TestErrorsHaveTypes(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	client, box := newBox(t, lockrun.Policy{})
	_, err := box.ReadFile(t.Context(), "absent\x1b", nil)
	wantError(t, err, fs.ErrNotExist)
	if refusal := new(lockrun.Error); !errors.As(err, &refusal) || refusal.Code != lockrun.ErrNoSuchFile || strings.Contains(err.Error(), "\x1b") {
		t.Errorf("got %#v", err)
	}
	wantError(t, box.WriteFile(t.Context(), "/usr/lockrun-test", nil, nil), fs.ErrPermission)
	_, err = client.CreateBox(t.Context(), "", &lockrun.BoxOptions{MaxBoxes: 1})
	wantError(t, err, lockrun.ErrTooManyBoxes)

	check(must(box.Exec(t.Context(), []string{"true"}, nil)).Err())
	err = must(box.Exec(t.Context(), sh(`printf 'bad\033[2J'; exit 3`), nil)).Err()
	if failed := new(lockrun.CommandError); !errors.As(err, &failed) || failed.Result.ExitCode != 3 {
		t.Errorf("got %#v", err)
	}
	equal(t, err, "the command ended with status 3 (exit)\nbad\\x1b[2J")
}

func TestTheLifeOfABox(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	ctx := t.Context()
	client, box := newBox(t, lockrun.Policy{Memory: "256M", Timeout: time.Hour})
	check(must(client.AttachBox(ctx, box.Name())).Close())
	check(box.Pause(ctx))
	_, err := box.Exec(ctx, []string{"true"}, nil)
	wantError(t, err, lockrun.ErrPaused)
	check(box.Resume(ctx))
	equal(t, must(box.Stats(ctx)).MemoryLimitBytes, 256<<20)
	if info := must(box.Update(ctx, &lockrun.UpdateOptions{Timeout: lockrun.NoLimit, TTL: time.Hour})); strings.Contains(info.Policy, "timeout") || info.Expires.IsZero() {
		t.Errorf("after the update: %+v", info)
	}
	check(box.Allow(ctx, "127.0.0.1:1"))
	equal(t, must(box.Inspect(ctx)).AllowHosts, "[127.0.0.1:1]")

	check(box.WriteFile(ctx, "note", []byte("saved\n"), nil))
	var patch bytes.Buffer
	check(box.Patch(ctx, "/workspace", &patch))
	contains(t, patch.String(), "+saved\n")
	check(box.Snapshot(ctx, "one"))
	check(box.Rollback(ctx, ""))
	equal(t, must(box.Files(ctx, ".", nil)), "[]")
	forks := must(box.ForkMany(ctx, make([]string, 2), &lockrun.ForkOptions{From: "one"}))
	equal(t, len(must(client.ListBoxes(ctx))), 3)
	for _, fork := range forks {
		equal(t, string(must(fork.ReadFile(ctx, "note", nil))), "saved\n")
		check(fork.Close())
	}
	equal(t, must(box.Snapshots(ctx)), "[one]")
	check(box.DeleteSnapshot(ctx, "one"))
	equal(t, must(box.Snapshots(ctx)), "[]")
	check(box.Close())
	equal(t, must(client.CollectBoxes(ctx)).Expired, "[]")
	_, err = client.AttachBox(ctx, box.Name())
	wantError(t, err, lockrun.ErrNoSuchBox)
}

func TestJobsAndPorts(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	ctx := t.Context()
	_, box := newBox(t, lockrun.Policy{})
	job := must(box.Spawn(ctx, sh(`read line; stty size; printf '\377'`), &lockrun.SpawnOptions{TTY: true}))
	_, err := box.Wait(ctx, job, &lockrun.WaitOptions{Timeout: time.Millisecond})
	wantError(t, err, lockrun.ErrStillRunning)
	wantError(t, box.Destroy(ctx, nil), lockrun.ErrBusy)
	check(box.Resize(ctx, job, 100, 30))
	check(box.Send(ctx, job, strings.NewReader("\n"), nil))
	var log bytes.Buffer
	check(box.CopyLogs(ctx, job, &log, nil, &lockrun.LogOptions{Follow: true}))
	contains(t, log.String(), "30 100\r\n\xff")
	equal(t, must(box.Jobs(ctx))[0].TTY, true)

	address := must(box.Port(ctx, "8000"))
	equal(t, must(box.Inspect(ctx)).Ports[8000], address.Address)
	equal(t, net.JoinHostPort(address.Host, strconv.Itoa(address.Port)), address.Address)
	check(box.ClosePort(ctx, "8000"))
	equal(t, len(must(box.Inspect(ctx)).Ports), 0)
}

func TestANameThatIsNotUTF8KeepsItsBytes(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	ctx := t.Context()
	client, box := newBox(t, lockrun.Policy{})
	check(must(box.Exec(ctx, []string{"ln", "-s", "to\xfe", "link\xff"}, nil)).Err())
	entry := must(box.Files(ctx, ".", nil))[0]
	equal(t, []string{entry.Name, entry.Type, entry.Target}, "[link\xff symlink to\xfe]")
	equal(t, must(box.Move(ctx, entry.Name, "plain", nil)).Name, "plain")

	client.Dir = must(filepath.EvalSymlinks(t.TempDir())) + "/project\xff"
	check(os.Mkdir(client.Dir, 0o755))
	check(must(client.Run(ctx, []string{"true"}, &lockrun.RunOptions{Policy: lockrun.Policy{Home: "project"}})).Err())
	equal(t, must(client.ListHomes(ctx))[0].Project, client.Dir)
}

func TestTreesGoInAndOut(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	ctx := t.Context()
	client, box := newBox(t, lockrun.Policy{})
	client.Dir = t.TempDir()
	check(os.WriteFile(client.Dir+"/a:b", []byte("content"), 0o644))
	must(box.Mkdir(ctx, "dir", nil))
	check(box.CopyTo(ctx, "a:b", "dir/kept", nil))
	check(box.CopyTo(ctx, client.Dir+"/a:b", "dir/left.out", nil))
	var archive bytes.Buffer
	check(box.ExportTar(ctx, "dir", &archive, &lockrun.ExportOptions{Exclude: []string{"*.out"}}))
	must(box.Mkdir(ctx, "copy", nil))
	check(box.ImportTar(ctx, "copy", &archive, nil))
	check(box.CopyFrom(ctx, "copy", "-", nil))
	equal(t, must(os.ReadDir(client.Dir+"/-")), "[- kept]")
	contains(t, box.CopyFrom(ctx, "copy", "", nil), "empty")
}

func TestChangesAreKeptAndApplied(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	ctx, client := t.Context(), newClient(t)
	client.Dir = t.TempDir()
	policy := lockrun.Policy{Cow: []string{"."}, Workdir: client.Dir}
	result := must(client.Run(ctx, sh(`echo new >a; echo new >b; echo new >$(printf '\377')`), &lockrun.RunOptions{Policy: policy, Apply: "keep"}))
	equal(t, result.Changes[2].Path, "\xff")
	equal(t, must(client.ListChanges(ctx))[0].ID, result.Kept)
	var patch bytes.Buffer
	check(client.PatchChanges(ctx, result.Kept, &patch))
	contains(t, patch.String(), "+new\n")

	_, err := client.ApplyChanges(ctx, result.Kept, &lockrun.ApplyOptions{Only: []string{}})
	contains(t, err, "empty")
	equal(t, must(client.ApplyChanges(ctx, result.Kept, &lockrun.ApplyOptions{Only: []string{"a"}}))[0].Path, "a")
	equal(t, must(os.ReadDir(client.Dir)), "[- a]")
	check(os.WriteFile(client.Dir+"/b", nil, 0o644))
	equal(t, len(must(client.ShowChanges(ctx, result.Kept)).Conflicts), 1)
	_, err = client.ApplyChanges(ctx, result.Kept, nil)
	wantError(t, err, lockrun.ErrConflict)
	check(client.DiscardChanges(ctx, result.Kept))
	equal(t, must(client.ListChanges(ctx)), "[]")

	box := must(client.CreateBox(ctx, "", &lockrun.BoxOptions{Policy: policy}))
	check(box.WriteFile(ctx, "b", []byte("from the box"), nil))
	equal(t, must(box.Apply(ctx, nil))[0].Kind, "modified")
	equal(t, string(must(os.ReadFile(client.Dir+"/b"))), "from the box")
}

func TestImages(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	ctx, client := t.Context(), newClient(t)
	busybox := must(os.ReadFile(must(exec.LookPath("busybox"))))
	var rootfs bytes.Buffer
	archive := tar.NewWriter(&rootfs)
	check(archive.WriteHeader(&tar.Header{Name: "bin/sh", Mode: 0o755, Size: int64(len(busybox))}))
	must(archive.Write(busybox))
	check(archive.Close())
	image := must(client.ImportImage(ctx, "small", &rootfs, nil))
	equal(t, must(client.ListImages(ctx))[0].ID, image.ID)

	box := must(client.CreateBox(ctx, "", &lockrun.BoxOptions{Policy: lockrun.Policy{Image: "small", Pull: "never"}}))
	check(box.WriteFile(ctx, "/note", []byte("committed\n"), nil))
	id := must(box.Commit(ctx, "committed"))
	check(box.Close())
	file := must(os.Create(t.TempDir() + "/image.tar"))
	check(client.ExportImage(ctx, "committed", file))
	check(file.Close())
	equal(t, must(client.RemoveImages(ctx, []string{"committed"}, nil)).Images, []string{id})
	equal(t, must(client.ImportImageFile(ctx, "again", file.Name(), nil)).ID, id)
	result := must(client.Run(ctx, sh("read line </note; echo $line"), &lockrun.RunOptions{Policy: lockrun.Policy{Image: "again", Pull: "never"}}))
	equal(t, string(result.Stdout), "committed\n")

	registry := httptest.NewServer(http.NotFoundHandler())
	defer registry.Close()
	_, err := client.PullImage(ctx, registry.Listener.Addr().String()+"/absent", nil)
	contains(t, err, "404")
}

func TestPresetsHomesAndTheHost(t *testing.T) {
	defer failOnPanic(t)
	t.Parallel()
	ctx, client := t.Context(), newClient(t)
	equal(t, must(client.Available(ctx)), true)
	first := must(client.ListPresets(ctx))[0]
	equal(t, *must(client.ShowPreset(ctx, first.Name)), first)

	parent := must(filepath.EvalSymlinks(t.TempDir()))
	for _, name := range []string{"/plain", "/\xff"} {
		client.Dir = parent + name
		check(os.Mkdir(client.Dir, 0o755))
		check(must(client.Run(ctx, sh("touch ~/x"), &lockrun.RunOptions{Policy: lockrun.Policy{Home: "project"}})).Err())
		home := must(client.ListHomes(ctx))[0]
		equal(t, home.Project, client.Dir)
		equal(t, must(client.PruneHomes(ctx, nil)), "[]")
		equal(t, must(client.RemoveHomes(ctx)), []string{home.ID})
	}
}
