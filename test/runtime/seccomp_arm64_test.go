package runtime_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os/exec"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/test/testbed"
)

// getsidProgram returns a 32-bit ARM program that calls getsid, and exits with the errno.
// Unlike on x86-64, a 64-bit program cannot make such a call, and the host's compiler cannot build this one.
func getsidProgram(t *testing.T) string {
	const base, eabi5, headerSize, segmentSize = 0x10000, 5 << 24, 52, 32
	code := []uint32{
		0xe3a00000, // mov r0, #0
		0xe3a07093, // mov r7, #147 (getsid)
		0xef000000, // svc #0
		0xe2700000, // rsbs r0, r0, #0
		0x43a00000, // movmi r0, #0
		0xe3a07001, // mov r7, #1 (exit)
		0xef000000, // svc #0
	}
	size := uint32(headerSize + segmentSize + binary.Size(code))
	var program bytes.Buffer
	for _, part := range []any{
		elf.Header32{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS32), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_EXEC), Machine: uint16(elf.EM_ARM), Version: uint32(elf.EV_CURRENT), Flags: eabi5,
			Entry: base + headerSize + segmentSize, Ehsize: headerSize, Phoff: headerSize, Phentsize: segmentSize, Phnum: 1,
		},
		elf.Prog32{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: base, Filesz: size, Memsz: size},
		code,
	} {
		testbed.Must(t, binary.Write(&program, binary.LittleEndian, part))
	}
	return program.String()
}

func TestSeccomp32BitARMCalls(t *testing.T) {
	b := newBundle(t, "getsid32; echo $?")
	path := b.rootfs + "/bin/getsid32"
	testbed.WriteFile(t, path, getsidProgram(t), 0o755)
	if errors.Is(exec.Command(path).Run(), unix.ENOEXEC) {
		t.Skip("this machine runs no 32-bit ARM programs")
	}
	b.run().prints("0")
	b.filter(denyGetsid())
	b.run().prints(fmt.Sprint(128 + int(unix.SIGSYS)))
	b.Linux.Seccomp.Architectures = []specs.Arch{specs.ArchAARCH64, specs.ArchARM}
	b.run().prints(fmt.Sprint(int(unix.EDOM)))
}
