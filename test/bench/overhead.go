package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

const filteredFlag = "filtered"

var overheadWorkloads = []workload{
	overhead("overhead-build", "compiling and linking 30 C files, in the sandbox", "cc -pipe -O2 -shared -o out.so *.c"),
	overhead("overhead-syscalls", "4 million one-byte reads and writes, in the sandbox", "dd if=/dev/zero of=/dev/null bs=1 count=2000000"),
	overhead("overhead-pipe", "1 GiB through a pipe, in the sandbox", "dd if=/dev/zero bs=64k count=16384 | dd of=/dev/null bs=64k"),
	whyOverhead("overhead-why", "compiling and linking 30 C files, with `--why`", "cc -pipe -O2 -shared -o out.so *.c"),
	whyOverhead("overhead-why-headers", "preprocessing 30 C files, which is mostly finding headers, with `--why`", "cc -E *.c > /dev/null"),
}

// whyOverhead compares a script in the sandbox with and without --why.
func whyOverhead(name, title, script string) workload {
	return workload{name: name, title: title, runs: 7, prepare: func(_ *bench, dir string) ([]command, error) {
		work := filepath.Join(dir, "work")
		return []command{
			lockrun(work, "--why", "-w", ".", "--", "sh", "-c", script),
			lockrun(work, "-w", ".", "--", "sh", "-c", script).as("without `--why`", 2),
		}, writeSources(work)
	}}
}

// overhead compares a script in the sandbox, start-up included, with the same outside.
func overhead(name, title, script string) workload {
	return workload{name: name, title: title, runs: 7, prepare: func(b *bench, dir string) ([]command, error) {
		work := filepath.Join(dir, "work")
		commands := []command{
			lockrun(work, "-w", ".", "--", "sh", "-c", script),
			{program: "bench", args: []string{"-" + filteredFlag, b.programs["sh"], "-c", script}, label: "outside, with an empty seccomp filter", target: 1.05},
			{program: "sh", args: []string{"-c", script}, label: "outside"},
		}
		for i := range commands {
			commands[i].dir = work
		}
		return commands, writeSources(work)
	}}
}

func writeSources(dir string) error {
	err := os.Mkdir(dir, 0o755)
	for file := 0; file < 30 && err == nil; file++ {
		var source strings.Builder
		source.WriteString("#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n")
		for function := range 5 {
			fmt.Fprintf(&source, "int f%d_%d(char *s) { int n = 0; while (*s) n += printf(\"%%d\", atoi(s++)) * %[2]d; return n; }\n", file, function)
		}
		err = os.WriteFile(filepath.Join(dir, fmt.Sprint(file, ".c")), []byte(source.String()), 0o644)
	}
	return err
}

// execFiltered runs a command under a filter that allows everything, to show the cost of having any filter.
func execFiltered(args []string) error {
	runtime.LockOSThread()
	allow := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW, uintptr(unsafe.Pointer(&allow)))
	if errno != 0 {
		return fmt.Errorf("load the filter: %w", errno)
	}
	return unix.Exec(args[0], args, os.Environ())
}
