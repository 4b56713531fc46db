package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// peerNames are the programs that lockrun is compared with, where they are installed.
var peerNames = []string{"crun", "runc", "bwrap", "floor"}

// findPrograms locates the peers and tools, and copies lockrun to where an unprivileged user can
// run it and a rebuild cannot change it halfway.
func (b *bench) findPrograms(lockrun string) error {
	b.programs = map[string]string{"lockrun": filepath.Join(b.dir, "lockrun"), "bench": "/proc/self/exe"}
	for _, name := range append([]string{"sh", "time"}, peerNames...) {
		if path, err := exec.LookPath(name); err == nil {
			b.programs[name] = path
		}
	}
	if err := errors.Join(os.Chmod(b.dir, 0o755), copyProgram(lockrun, b.programs["lockrun"])); err != nil {
		return err
	}
	for _, name := range append([]string{"lockrun"}, peerNames...) {
		if !b.keepPages {
			forgetPages(b.programs[name])
		}
	}
	return nil
}

func copyProgram(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o755)
}

// forgetPages drops a program from the page cache, as a reboot does. A file that was
// just written is cached in large pages, which are quicker to map.
func forgetPages(path string) {
	if file, err := os.Open(path); err == nil {
		_ = file.Sync()
		_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
		file.Close()
	}
}

func (b *bench) describeSetting() string {
	var host unix.Utsname
	_ = unix.Uname(&host) // fails only on a bad pointer
	kernel, _, _ := strings.Cut(unix.ByteSliceToString(host.Release[:]), "-")
	load, _, _ := strings.Cut(textfile.Kernel("/proc/loadavg"), " ")
	pages := ""
	if b.keepPages {
		pages = ", with -keep-pages"
	}
	var versions []string
	for _, name := range append([]string{"lockrun"}, peerNames...) {
		versions = append(versions, b.version(name))
	}
	return fmt.Sprintf("Linux %s, %d %s processors, load average %s at the start; up to %d interleaved runs of each program%s.\nPrograms: %s.",
		kernel, runtime.NumCPU(), unix.ByteSliceToString(host.Machine[:]), load, b.runs, pages, strings.Join(versions, ", "))
}

func (b *bench) version(name string) string {
	switch {
	case b.programs[name] == "":
		return "no " + name
	case name == "floor": // it would take any argument for a root filesystem
		return name
	}
	out, err := exec.Command(b.programs[name], "--version").Output()
	if err != nil {
		return name
	}
	line, _, _ := strings.Cut(string(out), "\n")
	return strings.Replace(line, " version", "", 1)
}

// flushDisk writes out what a preparation made, which would otherwise happen during the timing.
func flushDisk(dir string) {
	if file, err := os.Open(dir); err == nil {
		_ = unix.Syncfs(int(file.Fd()))
		file.Close()
	}
}
