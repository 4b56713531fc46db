package nsexec

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// start is [Spawn], except under the sanitizers.
var start = Spawn

func spawn(t *testing.T) (*Executor, int) {
	t.Helper()
	executor, pid, err := start([]int{0, 1, 2})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		executor.Close()
		_, _ = unix.Wait4(pid, nil, 0, nil)
	})
	return executor, pid
}

func mustRun(t *testing.T, plan *Plan) {
	t.Helper()
	if err := plan.Run(); err != nil {
		t.Fatal(err)
	}
}

func TestFailureNamesItsStepAndStopsThePlan(t *testing.T) {
	executor, _ := spawn(t)
	later := filepath.Join(t.TempDir(), "later")
	plan := executor.Plan()
	plan.Doing("enter", "/missing")
	plan.Call(unix.SYS_CHDIR, "/missing")
	plan.Call(unix.SYS_MKDIRAT, unix.AT_FDCWD, later, 0o755)
	err := plan.Run()
	if !errors.Is(err, unix.ENOENT) || err.Error() != "enter /missing: no such file or directory" {
		t.Errorf("got %v", err)
	}
	if _, err := os.Stat(later); err == nil {
		t.Error("a step ran after the failure")
	}
}

func TestBranchTakesOneSide(t *testing.T) {
	for path, want := range map[string]string{"/": "succeeded", "/missing": "failed"} {
		executor, _ := spawn(t)
		dir := t.TempDir()
		plan := executor.Plan()
		mark := func(name string) func() {
			return func() { plan.Call(unix.SYS_MKDIRAT, unix.AT_FDCWD, filepath.Join(dir, name), 0o755) }
		}
		plan.Call(unix.SYS_CHDIR, path).Branch(mark("succeeded"), mark("failed"), unix.ENOENT)
		mark("z")()
		mustRun(t, plan)
		if entries, _ := os.ReadDir(dir); len(entries) != 2 || entries[0].Name() != want {
			t.Errorf("chdir %s made %v, want %s and z", path, entries, want)
		}
	}
}

func TestOpenInCreatesOnlyInsideTheRoot(t *testing.T) {
	for _, test := range []struct{ link, path, made string }{
		{"", "a/b/file", "a/b/file"},
		{"", "/a//b/../c/file", "a/c/file"},
		{"OUTSIDE", "link/file", "OUTSIDE/file"},
		{"../../../../x", "link/y/file", "x/y/file"},
		{"run/resolve/stub", "/link", "run/resolve/stub"},
	} {
		root, outside := t.TempDir(), t.TempDir()
		if test.link != "" {
			if err := os.Symlink(strings.ReplaceAll(test.link, "OUTSIDE", outside), root+"/link"); err != nil {
				t.Fatal(err)
			}
		}
		executor, _ := spawn(t)
		plan := executor.Plan()
		plan.OpenIn(plan.Call(unix.SYS_OPENAT, unix.AT_FDCWD, root, unix.O_PATH).Result(), test.path, CreateFile, 0)
		mustRun(t, plan)
		info, err := os.Lstat(filepath.Join(root, strings.ReplaceAll(test.made, "OUTSIDE", outside)))
		if err != nil || !info.Mode().IsRegular() {
			t.Errorf("%+v: no file inside the root: %v", test, err)
		}
		if entries, _ := os.ReadDir(outside); len(entries) > 0 {
			t.Errorf("%+v: made %v outside the root", test, entries)
		}
	}
}

func TestOpenInAtTheLimitOfAPath(t *testing.T) {
	for size := unix.PathMax - 2; size <= unix.PathMax+1; size++ {
		// The link's target and the rest of the path come to size bytes together.
		root, target := t.TempDir(), strings.Repeat("./", 1000)+"d"
		must(t, os.Symlink(target, root+"/link"))
		for _, path := range []string{"link" + strings.Repeat("/", size-len(target)-1) + "f", strings.Repeat("/", size-1) + "g"} {
			executor, _ := spawn(t)
			plan := executor.Plan()
			plan.OpenIn(plan.Open(root, unix.O_PATH).Result(), path, CreateFile, 0)
			if err := plan.Run(); (size < unix.PathMax) != (err == nil) || err != nil && !errors.Is(err, unix.ENAMETOOLONG) {
				t.Errorf("%.4s..., %d bytes: got %v", path, size, err)
			}
		}
	}
}

func TestPlanCarriesDataAndDescriptorsBothWays(t *testing.T) {
	executor, _ := spawn(t)
	plan, want := executor.Plan(), bytes.Repeat([]byte("data"), 1<<18)
	var last Slot
	for range MaxFiles {
		last = plan.Lend(2)
	}
	var got []byte
	plan.Fetch(plan.Bytes(want), len(want), func(data []byte) { got = data })
	plan.FetchFile(last, unix.Close)
	if mustRun(t, plan); !bytes.Equal(got, want) {
		t.Errorf("%d bytes came back changed", len(got))
	}
}

func TestNullByteIsRefused(t *testing.T) {
	executor, _ := spawn(t)
	plan := executor.Plan()
	plan.Call(unix.SYS_CHDIR, "/\x00/elsewhere")
	if err := plan.Run(); err == nil || !strings.Contains(err.Error(), "null byte") {
		t.Errorf("got %v", err)
	}
}

func TestExecutorChecksEveryLength(t *testing.T) {
	oneStep := func(step wireStep) []byte {
		header := wireBatch{size: u32(len(bytesOf(&step))), steps: 1}
		return append(bytesOf(&header), bytesOf(&step)...)
	}
	for name, message := range map[string][]byte{
		"oversized batch":  bytesOf(&wireBatch{size: batchMax + 8}),
		"too many steps":   bytesOf(&wireBatch{size: 8, steps: 1}),
		"missing files":    bytesOf(&wireBatch{files: 1}),
		"result outside":   oneStep(wireStep{op: unix.SYS_GETPID, result: arenaEnd}),
		"argument outside": oneStep(wireStep{op: unix.SYS_GETPID, slot_args: 1}),
		"data outside":     oneStep(wireStep{op: opSend, args: [6]i32{arenaEnd - 4, 8}}),
		"unknown op":       oneStep(wireStep{op: -99}),
	} {
		executor, pid := spawn(t)
		if _, err := unix.Write(executor.socket, message); err != nil {
			t.Fatal(err)
		}
		var status unix.WaitStatus
		if _, err := unix.Wait4(pid, &status, 0, nil); err != nil || status.ExitStatus() != 125 {
			t.Errorf("%s: status %#x, %v; want exit 125", name, status, err)
		}
	}
}

func TestExecutableIsSealed(t *testing.T) {
	executor, pid := spawn(t)
	mustRun(t, executor.Plan())
	file, err := os.Open(fmt.Sprintf("/proc/%d/exe", pid))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if seals, err := unix.FcntlInt(file.Fd(), unix.F_GET_SEALS, 0); err != nil || seals&unix.F_SEAL_WRITE == 0 {
		t.Errorf("seals %#x, %v", seals, err)
	}
}

// A reference out of the executor's section would point at nothing in the sealed image.
func TestExecutorIsSelfContained(t *testing.T) {
	for _, compiler := range []string{"gcc", "clang", "aarch64-linux-gnu-gcc"} {
		t.Run(compiler, func(t *testing.T) {
			if _, err := exec.LookPath(compiler); err != nil {
				t.Skip(compiler, "is not installed")
			}
			object := filepath.Join(t.TempDir(), "executor.o")
			output, err := exec.Command(compiler, "-O1", "-fPIC", "-Wall", "-Wextra", "-Werror", "-fno-stack-protector",
				"-c", "executor.c", "-o", object).CombinedOutput()
			if err != nil {
				t.Fatalf("%v\n%s", err, output)
			}
			file, err := elf.Open(object)
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			if file.Section("lockrun_executor").Size == 0 || file.Section(".text").Size != 0 {
				t.Error("some code is outside the executor's section")
			}
			for _, name := range outsideReferences(file) {
				t.Errorf("the executor refers to %q, outside its section", name)
			}
		})
	}
}

func outsideReferences(file *elf.File) (names []string) {
	relocations := file.Section(".relalockrun_executor")
	if relocations == nil {
		return nil
	}
	data, _ := relocations.Data()
	symbols, _ := file.Symbols()
	var relocation elf.Rela64
	for reader := bytes.NewReader(data); binary.Read(reader, file.ByteOrder, &relocation) == nil; {
		symbol := symbols[elf.R_SYM64(relocation.Info)-1]
		if file.Sections[symbol.Section].Name != "lockrun_executor" {
			names = append(names, symbol.Name+file.Sections[symbol.Section].Name)
		}
	}
	return names
}
