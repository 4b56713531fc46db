package seccomp

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func FuzzProfile(f *testing.F) {
	f.Add([]byte(`{"defaultAction": "SCMP_ACT_ERRNO", "architectures": ["SCMP_ARCH_X86"], "flags": ["SECCOMP_FILTER_FLAG_LOG"], "syscalls": [
		{"names": ["read", "clone3"], "action": "SCMP_ACT_ALLOW"}, {"name": "kill", "action": "SCMP_ACT_TRACE", "errnoRet": 5,
		"args": [{"index": 1, "op": "SCMP_CMP_MASKED_EQ", "value": 7, "valueTwo": 1}], "includes": {"minKernel": "4.8"}}]}`), uint32(unix.SYS_KILL), uint32(1))
	path := f.TempDir() + "/profile.json"
	f.Fuzz(func(t *testing.T, text []byte, number, argument uint32) {
		if err := os.WriteFile(path, text, 0o644); err != nil {
			t.Fatal(err)
		}
		profile, _, err := ReadProfile(path)
		if err != nil {
			return
		}
		program, err := translate(profile, Options{Guard: true}, false)
		if err != nil {
			return
		}
		withTable, err := translate(profile, Options{Guard: true}, true)
		if err != nil {
			t.Fatal(err)
		}
		shrunk := shrink(withTable)
		for _, arch := range []uint32{unix.AUDIT_ARCH_X86_64, unix.AUDIT_ARCH_I386, unix.AUDIT_ARCH_AARCH64} {
			call := callData{number, arch, offsetArgs / 4: argument, offsetArgs/4 + 2: argument}
			if want, got := program.evaluate(call), shrunk.evaluate(call); got != want {
				t.Fatalf("call %x: verdict %#x, want %#x", call, got, want)
			}
		}
	})
}
