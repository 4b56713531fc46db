package seccomp

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// checkShrunk compares the program that lockrun loads with the one that libseccomp alone makes of the profile.
func checkShrunk(t *testing.T, random *rand.Rand, profile *specs.LinuxSeccomp) (before, after int) {
	t.Helper()
	original, err := translate(profile, Options{Guard: true}, false)
	compiled, compileErr := compile(profile, Options{Guard: true})
	if err != nil || compileErr != nil {
		t.Fatal(err, compileErr)
	}
	shrunk := decode(compiled)
	numbers := []uint32{0xf0001, 0xf0002, 0xf0005, x32Bit - 1, 1 << 31, ^uint32(0) - 1, ^uint32(0)}
	for number := range uint32(600) {
		numbers = append(numbers, number, x32Bit+number)
	}
	for _, arch := range []uint32{unix.AUDIT_ARCH_X86_64, unix.AUDIT_ARCH_I386, unix.AUDIT_ARCH_AARCH64, unix.AUDIT_ARCH_ARM, 7} {
		for _, number := range numbers {
			for range 8 {
				call := callData{number, arch}
				for i := offsetArgs / 4; i < len(call); i += 2 {
					call[i] = [...]uint32{random.Uint32N(48), random.Uint32N(4), random.Uint32(), original[random.IntN(len(original))].K}[random.IntN(4)]
					call[i+1] = random.Uint32N(8) / 7
				}
				if want, got := original.evaluate(call), shrunk.evaluate(call); got != want {
					t.Fatalf("call %x: verdict %#x, want %#x", call, got, want)
				}
			}
		}
	}
	return len(original), len(shrunk)
}

func TestShrinkKeepsTheDefaultProfilesVerdicts(t *testing.T) {
	profile, err := DefaultProfile()
	if err != nil {
		t.Fatal(err)
	}
	if before, after := checkShrunk(t, rand.New(rand.NewPCG(1, 1)), profile); after > before/2 {
		t.Errorf("%d instructions became %d", before, after)
	}
}

func TestShrinkKeepsTheVerdictsOfRandomProfiles(t *testing.T) {
	docker, err := DefaultProfile()
	if err != nil {
		t.Fatal(err)
	}
	names := slices.DeleteFunc(slices.Clone(docker.Syscalls[0].Names), func(name string) bool { _, recent := recentCalls[name]; return recent })
	verdicts := []specs.LinuxSeccompAction{specs.ActAllow, specs.ActErrno, specs.ActKillProcess, specs.ActLog}
	comparisons := []specs.LinuxSeccompOperator{specs.OpEqualTo, specs.OpNotEqual, specs.OpLessThan, specs.OpGreaterEqual, specs.OpMaskedEqual}
	random := rand.New(rand.NewPCG(2, 2))
	for round := range 9 {
		profile := &specs.LinuxSeccomp{DefaultAction: verdicts[random.IntN(2)], Architectures: docker.Architectures[:1+round%len(docker.Architectures)]}
		for _, i := range random.Perm(len(names))[:random.IntN(len(names))/len(profile.Architectures)] {
			rule := specs.LinuxSyscall{Names: []string{names[i]}, Action: verdicts[random.IntN(len(verdicts))]}
			for _, index := range random.Perm(6)[:random.IntN(8)/3] {
				rule.Args = append(rule.Args, specs.LinuxSeccompArg{
					Index: uint(index), Op: comparisons[random.IntN(len(comparisons))], Value: random.Uint64N(4), ValueTwo: random.Uint64N(2),
				})
			}
			profile.Syscalls = append(profile.Syscalls, rule)
		}
		checkShrunk(t, random, profile)
	}
}

func TestCallsWithSeveralRulesOrAMultiplexerKeepTheirVerdicts(t *testing.T) {
	docker, err := DefaultProfile()
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(3, 3))
	plain := func(action specs.LinuxSeccompAction, names ...string) specs.LinuxSyscall {
		return specs.LinuxSyscall{Names: names, Action: action}
	}
	onZero := specs.LinuxSyscall{Names: []string{"read"}, Action: specs.ActLog, Args: []specs.LinuxSeccompArg{{Op: specs.OpEqualTo}}}
	for _, rules := range [][]specs.LinuxSyscall{
		{plain(specs.ActAllow, "read", "read", "write")},
		{plain(specs.ActAllow, "read"), plain(specs.ActLog, "read")},
		{plain(specs.ActErrno, "read"), plain(specs.ActLog, "read")},
		{onZero, plain(specs.ActAllow, "read")},
		{plain(specs.ActAllow, "read"), onZero},
		{plain(specs.ActAllow, "socket", "shmget", "accept", "send", "semop")},
		{plain(specs.ActLog, "bind", "msgget"), plain(specs.ActAllow, "socketcall", "ipc")},
		{plain(specs.ActAllow, "chown32", "set_tls", "arch_prctl", "no_such_call", "cachestat", "listns")},
	} {
		checkShrunk(t, random, &specs.LinuxSeccomp{DefaultAction: specs.ActErrno, Architectures: docker.Architectures, Syscalls: rules})
	}
}

func BenchmarkCompile(b *testing.B) {
	profile, err := DefaultProfile()
	for err == nil && b.Loop() {
		_, err = compile(profile, Options{Guard: true})
	}
	if err != nil {
		b.Fatal(err)
	}
}
