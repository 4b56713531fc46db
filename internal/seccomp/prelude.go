package seccomp

import (
	"runtime"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

// abi is one of the ways in which a process on this machine can make a system call.
type abi struct {
	name  specs.Arch
	arch  libseccomp.ScmpArch
	audit uint32
	// The ordinary calls, to which the kernel appends, have numbers from first up to end.
	first, end uint32
}

const x32Bit = 0x40000000

// machineABIs lists the native ABI first.
var machineABIs = map[string][]abi{
	"amd64": {
		{specs.ArchX86_64, libseccomp.ArchAMD64, unix.AUDIT_ARCH_X86_64, 0, x32Bit},
		{specs.ArchX32, libseccomp.ArchX32, unix.AUDIT_ARCH_X86_64, x32Bit, x32Bit + 512},
		{specs.ArchX86, libseccomp.ArchX86, unix.AUDIT_ARCH_I386, 0, x32Bit},
	},
	"arm64": {
		{specs.ArchAARCH64, libseccomp.ArchARM64, unix.AUDIT_ARCH_AARCH64, 0, x32Bit},
		{specs.ArchARM, libseccomp.ArchARM, unix.AUDIT_ARCH_ARM, 0, 0xf0000},
	},
}

func nativeABI() abi { return machineABIs[runtime.GOARCH][0] }

// recentCalls have the same number on every ABI. The libseccomp of a stable distribution knows only some.
var recentCalls = map[string]uint32{
	"cachestat": 451, "fchmodat2": 452, "map_shadow_stack": 453, "futex_wake": 454, "futex_wait": 455,
	"futex_requeue": 456, "statmount": 457, "listmount": 458, "lsm_get_self_attr": 459,
	"lsm_set_self_attr": 460, "lsm_list_modules": 461, "mseal": 462, "setxattrat": 463, "getxattrat": 464,
	"listxattrat": 465, "removexattrat": 466, "open_tree_attr": 467, "file_getattr": 468, "file_setattr": 469,
	"listns": 470, "rseq_slice_yield": 471,
}

func (a abi) number(name string) (uint32, bool) {
	if number, recent := recentCalls[name]; recent {
		return a.first + number, true
	}
	call, err := libseccomp.GetSyscallFromNameByArch(name, a.arch)
	return uint32(call), err == nil && call >= 0
}

// onCalls runs body if the loaded value is the number of one of the calls. It skips calls that the ABI lacks.
func (a abi) onCalls(names []string, body ...code) (program code) {
	for _, name := range names {
		if number, exists := a.number(name); exists {
			program = append(program, when(unix.BPF_JEQ, number, body...)...)
		}
	}
	return program
}

// prelude returns the code that runs before libseccomp's program: the guard, the profile's rules for calls that
// libseccomp does not know, and ENOSYS for calls newer than the profile.
func prelude(profile *specs.LinuxSeccomp, fallback verdict, options Options) code {
	var program code
	for _, abi := range profileABIs(profile) {
		section := load(offsetNumber)
		if options.Guard {
			section = append(section, guardCode(abi, options.AllowSetID)...)
		}
		section = slices.Concat(section, recentCallCode(abi, profile), newerCallCode(abi, profile, fallback))
		program = slices.Concat(program, load(offsetArch), when(unix.BPF_JEQ, abi.audit, section))
	}
	return program
}

func recentCallCode(abi abi, profile *specs.LinuxSeccomp) (program code) {
	for _, rule := range profile.Syscalls {
		for _, name := range rule.Names {
			number, recent := recentCalls[name]
			if !recent || len(rule.Args) > 0 {
				continue
			}
			if _, err := libseccomp.GetSyscallFromName(name); err != nil {
				action, _ := newVerdict(rule.Action, rule.ErrnoRet) // addRule has checked it
				program = append(program, when(unix.BPF_JEQ, abi.first+number, answer(action.kernel))...)
			}
		}
	}
	return program
}

// newerCallCode answers ENOSYS where the profile's author could not have known the call, so that
// libc falls back to an older one. EPERM would be taken for a real failure.
func newerCallCode(abi abi, profile *specs.LinuxSeccomp, fallback verdict) code {
	switch fallback.kernel & unix.SECCOMP_RET_ACTION_FULL {
	case unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_LOG, unix.SECCOMP_RET_TRACE:
		return nil
	}
	newest, found := abi.first, false
	for _, rule := range profile.Syscalls {
		for _, name := range rule.Names {
			if number, known := abi.number(name); known && number < abi.end {
				newest, found = max(newest, number), true
			}
		}
	}
	if !found {
		return nil
	}
	return whenBetween(newest, abi.end, refuse(unix.ENOSYS))
}
