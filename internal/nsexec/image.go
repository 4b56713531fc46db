package nsexec

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"github.com/opencontainers/runc/libcontainer/exeseal"
	"golang.org/x/sys/unix"
)

const (
	codeBase = 0x400000
	// The largest page size of the supported machines. Code keeps its offset within such a page,
	// which arm64's page-relative addressing needs.
	pageAlign = 0x10000
)

type elfHeaders struct {
	file               elf.Header64
	code, arena, stack elf.Prog64
}

// image returns a complete ELF executable of a few pages: the executor's code, and an arena whose
// first slot holds the control socket. A container that gets hold of this file gets no access to lockrun's own.
func image(control int) []byte {
	code, entry := machineCode()
	start := uintptr(unsafe.Pointer(&code[0]))
	page := uint64(os.Getpagesize())
	arenaOffset := page
	codeOffset := 2*page + uint64(start)%page
	codeAddress := codeBase + uint64(start)%pageAlign

	machine := elf.EM_X86_64
	if runtime.GOARCH == "arm64" {
		machine = elf.EM_AARCH64
	}
	headers := elfHeaders{
		file: elf.Header64{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
			Type:  uint16(elf.ET_EXEC), Machine: uint16(machine), Version: uint32(elf.EV_CURRENT),
			Entry: codeAddress + uint64(entry-start),
			Phoff: uint64(unsafe.Sizeof(elf.Header64{})), Ehsize: uint16(unsafe.Sizeof(elf.Header64{})),
			Phnum: 3, Phentsize: uint16(unsafe.Sizeof(elf.Prog64{})),
		},
		code: elf.Prog64{
			Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Align: page,
			Off: codeOffset, Vaddr: codeAddress, Filesz: uint64(len(code)), Memsz: uint64(len(code)),
		},
		arena: elf.Prog64{
			Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_W), Align: page,
			// The file-backed first page keeps the start of the arena from becoming a huge page.
			Off: arenaOffset, Vaddr: arenaBase, Filesz: page, Memsz: arenaEnd - arenaBase,
		},
		stack: elf.Prog64{Type: uint32(elf.PT_GNU_STACK), Flags: uint32(elf.PF_R | elf.PF_W)},
	}
	file := make([]byte, codeOffset+uint64(len(code)))
	copy(file, bytesOf(&headers))
	binary.NativeEndian.PutUint32(file[arenaOffset:], uint32(control))
	copy(file[codeOffset:], code)
	return file
}

// sealedImage returns the image as a file that nobody can write to.
func sealedImage(control int) (*os.File, error) {
	content := image(control)
	file, err := sealedMemfd(content)
	if errors.Is(err, unix.EACCES) {
		// vm.memfd_noexec=2 forbids executable memfds; exeseal falls back to an unlinked file.
		file, err = exeseal.CloneBinary(bytes.NewReader(content), int64(len(content)), "lockrun", os.TempDir())
	}
	if err != nil {
		return nil, fmt.Errorf("make the sealed executor: %w", err)
	}
	return file, nil
}

func sealedMemfd(content []byte) (*os.File, error) {
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate("lockrun", flags|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.3 every memfd is executable
		fd, err = unix.MemfdCreate("lockrun", flags)
	}
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "executor")
	if _, err = file.Write(content); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SEAL|unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_WRITE)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
