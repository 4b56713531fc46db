package seccomp

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

func checkShrunk(t *testing.T, random *rand.Rand, profile *specs.LinuxSeccomp) (before, after int) {
	t.Helper()
	original, err := translate(profile, Options{Guard: true})
	if err != nil {
		t.Fatal(err)
	}
	shrunk := shrink(original)
	numbers := []uint32{0xf0001, x32Bit - 1, 1 << 31, ^uint32(0) - 1, ^uint32(0)}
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
	for range 6 {
		profile := &specs.LinuxSeccomp{DefaultAction: verdicts[random.IntN(2)], Architectures: docker.Architectures[:1]}
		for _, i := range random.Perm(len(names))[:random.IntN(len(names))] {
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
