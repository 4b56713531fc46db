package seccomp

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// The verdicts are written out, since libseccomp's own program is what gets them wrong.
func TestRuleForACallThatAnABILacksDisablesNoOtherRule(t *testing.T) {
	docker, err := DefaultProfile()
	if err != nil {
		t.Fatal(err)
	}
	const refused, allowed = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM), uint32(unix.SECCOMP_RET_ALLOW)
	// Each ABI lacks one of these. A name that is given twice is left to libseccomp.
	for _, lacked := range [][]string{{"newfstatat"}, {"newfstatat", "newfstatat"}, {"chown32", "chown32"}, {"socketcall"}} {
		profile := &specs.LinuxSeccomp{DefaultAction: specs.ActAllow, Architectures: docker.Architectures, Syscalls: []specs.LinuxSyscall{
			{Names: lacked, Action: specs.ActErrno},
			{Names: []string{"personality"}, Action: specs.ActErrno, Args: []specs.LinuxSeccompArg{{Op: specs.OpEqualTo, Value: 8}}},
		}}
		program, err := compile(profile, Options{})
		if err != nil {
			t.Fatal(err)
		}
		for _, abi := range profileABIs(profile) {
			number, _ := abi.number("personality")
			for argument, want := range map[uint32]uint32{8: refused, 0: allowed} {
				if got := decode(program).evaluate(callData{number, abi.audit, offsetArgs / 4: argument}); got != want {
					t.Errorf("beside a rule for %v, personality(%d) on %s gets %#x, want %#x", lacked, argument, abi.name, got, want)
				}
			}
		}
	}
}

func TestArchitectureInAnySpellingGetsTheGuardAndTheRules(t *testing.T) {
	for _, abi := range machineABIs[runtime.GOARCH] {
		bare := strings.TrimPrefix(string(abi.name), "SCMP_ARCH_")
		for _, name := range []string{string(abi.name), bare, strings.ToLower(bare), "SCMP_ARCH_" + strings.ToLower(bare)} {
			program, err := compile(&specs.LinuxSeccomp{
				DefaultAction: specs.ActAllow, Architectures: []specs.Arch{specs.Arch(name)},
				Syscalls: []specs.LinuxSyscall{{Names: []string{"mkdirat"}, Action: specs.ActErrno}},
			}, Options{Guard: true})
			if err != nil {
				t.Fatal(err)
			}
			for call, wantAllowed := range map[string]bool{"getpid": true, "mkdirat": false, "keyctl": false} {
				number, _ := abi.number(call)
				if got := decode(program).evaluate(callData{number, abi.audit}); (got == unix.SECCOMP_RET_ALLOW) != wantAllowed {
					t.Errorf("%s on %s gets %#x", call, name, got)
				}
			}
		}
	}
}

// Small profiles have the most cases in which libseccomp is left with few rules, or none. Both machines' ABIs are tried on either.
func TestRandomProfilesGiveTheVerdictsThatTheyState(t *testing.T) {
	own := machineABIs[runtime.GOARCH]
	others := slices.DeleteFunc(slices.Concat(machineABIs["amd64"], machineABIs["arm64"]), func(a abi) bool { return a == own[0] })
	machineABIs[runtime.GOARCH] = append(own[:1:1], others...)
	t.Cleanup(func() { machineABIs[runtime.GOARCH] = own })

	names := []string{"read", "clone", "personality", "open", "chown32", "newfstatat", "arch_prctl", "set_tls", socketMultiplexer, ipcMultiplexer}
	verdicts := []specs.LinuxSeccompAction{specs.ActAllow, specs.ActErrno, specs.ActLog}
	random := rand.New(rand.NewPCG(4, 4))
	for range 500 {
		profile := &specs.LinuxSeccomp{DefaultAction: verdicts[random.IntN(2)]}
		for _, i := range random.Perm(len(others))[:random.IntN(len(others)+1)] {
			profile.Architectures = append(profile.Architectures, others[i].name)
		}
		for _, i := range random.Perm(len(names))[:1+random.IntN(5)] {
			rule := specs.LinuxSyscall{Names: slices.Repeat(names[i:i+1], 1+random.IntN(2)), Action: verdicts[random.IntN(len(verdicts))]}
			for index := range random.UintN(3) {
				rule.Args = append(rule.Args, specs.LinuxSeccompArg{Index: index, Op: specs.OpEqualTo, Value: 1})
			}
			profile.Syscalls = append(profile.Syscalls, rule)
		}
		checkStatedVerdicts(t, profile)
	}
}

// checkStatedVerdicts takes a profile with one rule for each call, whose conditions want the first arguments to be 1.
func checkStatedVerdicts(t *testing.T, profile *specs.LinuxSeccomp) {
	t.Helper()
	program, err := compile(profile, Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, abi := range profileABIs(profile) {
		for _, rule := range profile.Syscalls {
			number, exists := abi.number(rule.Names[0])
			for ones := 0; exists && ones <= 2; ones++ {
				call, stated := callData{number, abi.audit}, profile.DefaultAction
				for i := range ones {
					call[offsetArgs/4+2*i] = 1
				}
				if ones >= len(rule.Args) {
					stated = rule.Action
				}
				if want, _ := newVerdict(stated, nil); decode(program).evaluate(call) != want.kernel {
					t.Fatalf("%s on %s, with %d arguments of 1, does not get %s from %+v", rule.Names[0], abi.name, ones, stated, *profile)
				}
			}
		}
	}
}
