package seccomp

import (
	"math/rand/v2"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// kernelVerdict is what the kernel decides for a process that has loaded a filter.
func kernelVerdict(f *Filter) func(callData) uint32 {
	var programs []code
	for ; f != nil; f = f.next {
		programs = append(programs, decode(f.program))
	}
	return func(data callData) uint32 {
		verdict := uint32(unix.SECCOMP_RET_ALLOW)
		for _, program := range programs {
			verdict = stricter(verdict, program.evaluate(data))
		}
		return verdict
	}
}

func TestObservingChangesNoVerdict(t *testing.T) {
	docker, err := DefaultProfile()
	if err != nil {
		t.Fatal(err)
	}
	custom := &specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Architectures: docker.Architectures, Syscalls: []specs.LinuxSyscall{
		{Names: []string{"fchown", "sendmsg", "getpid"}, Action: specs.ActErrno, ErrnoRet: new(uint(unix.EIO))},
		{Names: []string{"kill", "statx"}, Action: specs.ActKillProcess},
		{Names: []string{"getppid", "mkdirat"}, Action: specs.ActLog},
	}}
	own := []Rule{{Calls: []string{"kill", "fchown", "fallocate"}}, {Errno: unix.EACCES, Calls: []string{"socket", "getppid"}, When: []ArgTest{Is(0, 2)}}}
	watched := []Rule{{Calls: []string{"openat", "statx", "mkdirat", "socket"}}}
	random := rand.New(rand.NewPCG(3, 3))
	for _, profile := range []*specs.LinuxSeccomp{docker, custom} {
		plain, err := Load(profile, Options{Guard: true})
		if err != nil {
			t.Fatal(err)
		}
		for _, original := range []*Filter{plain, plain.IgnoringChown(0, 0, false), plain.IgnoringChown(0, 0, true).WithRules(own)} {
			observed, verdicts, err := original.Observed(watched)
			if err != nil {
				t.Fatal(err)
			}
			before, after := kernelVerdict(original), kernelVerdict(observed)
			for range 30000 {
				call := Call{Number: random.Uint32N(480)}
				for i := range call.Args {
					call.Args[i] = [...]uint64{0, random.Uint64N(8), random.Uint64()}[random.IntN(3)]
				}
				data := call.data()
				switch random.IntN(8) {
				case 0:
					data[offsetArch/4] = unix.AUDIT_ARCH_I386
				case 1:
					data[offsetNumber/4] |= x32Bit
				}
				got, want := after(data), before(data)
				if got == unix.SECCOMP_RET_USER_NOTIF && data == call.data() {
					if verdict := verdicts.Of(call); verdict.Skips {
						got = unix.SECCOMP_RET_ERRNO | uint32(verdict.Errno)
					} else if !verdict.Notifies {
						got = unix.SECCOMP_RET_ALLOW
					}
				}
				refusesListener := call.Name() == "seccomp" && got == unix.SECCOMP_RET_ERRNO|uint32(unix.EBUSY)
				if got != want && !refusesListener && (want != unix.SECCOMP_RET_LOG || got != unix.SECCOMP_RET_ALLOW) {
					t.Fatalf("%s %x: verdict %#x, want %#x", call.Name(), data, got, want)
				}
			}
		}
	}
}
