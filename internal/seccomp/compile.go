package seccomp

import (
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

var actions = map[specs.LinuxSeccompAction]verdict{
	specs.ActKill:        {libseccomp.ActKillThread, unix.SECCOMP_RET_KILL_THREAD},
	specs.ActKillThread:  {libseccomp.ActKillThread, unix.SECCOMP_RET_KILL_THREAD},
	specs.ActKillProcess: {libseccomp.ActKillProcess, unix.SECCOMP_RET_KILL_PROCESS},
	specs.ActTrap:        {libseccomp.ActTrap, unix.SECCOMP_RET_TRAP},
	specs.ActErrno:       {libseccomp.ActErrno, unix.SECCOMP_RET_ERRNO},
	specs.ActTrace:       {libseccomp.ActTrace, unix.SECCOMP_RET_TRACE},
	specs.ActAllow:       {libseccomp.ActAllow, unix.SECCOMP_RET_ALLOW},
	specs.ActLog:         {libseccomp.ActLog, unix.SECCOMP_RET_LOG},
	specs.ActNotify:      {libseccomp.ActNotify, unix.SECCOMP_RET_USER_NOTIF},
}

var operators = map[specs.LinuxSeccompOperator]libseccomp.ScmpCompareOp{
	specs.OpNotEqual:     libseccomp.CompareNotEqual,
	specs.OpLessThan:     libseccomp.CompareLess,
	specs.OpLessEqual:    libseccomp.CompareLessOrEqual,
	specs.OpEqualTo:      libseccomp.CompareEqual,
	specs.OpGreaterEqual: libseccomp.CompareGreaterEqual,
	specs.OpGreaterThan:  libseccomp.CompareGreater,
	specs.OpMaskedEqual:  libseccomp.CompareMaskedEqual,
}

const (
	maxErrno        = 4095
	maxInstructions = 4096
	// libseccomp takes minutes over more conditions than the kernel has room for anyway.
	maxConditions = maxInstructions
)

// LibraryVersion returns the version of the libseccomp in this binary.
func LibraryVersion() string {
	major, minor, micro := libseccomp.GetLibraryVersion()
	return fmt.Sprintf("%d.%d.%d", major, minor, micro)
}

// verdict is an action with its errno, in libseccomp's terms and in the kernel's.
type verdict struct {
	library libseccomp.ScmpAction
	kernel  uint32
}

func newVerdict(name specs.LinuxSeccompAction, errnoRet *uint) (verdict, error) {
	action, known := actions[name]
	if !known {
		return verdict{}, fmt.Errorf("unknown action %q", name)
	}
	if name != specs.ActErrno && name != specs.ActTrace {
		return action, nil
	}
	errno := uint(unix.EPERM)
	if errnoRet != nil {
		errno = *errnoRet
	}
	if errno > maxErrno {
		return verdict{}, fmt.Errorf("errno %d is out of range", errno)
	}
	return verdict{action.library.SetReturnCode(int16(errno)), action.kernel | uint32(errno)}, nil
}

func compile(profile *specs.LinuxSeccomp, options Options) ([]byte, error) {
	count := 0
	for _, rule := range profile.Syscalls {
		count += len(rule.Names) * len(rule.Args)
	}
	if count > maxConditions {
		return nil, fmt.Errorf("the profile has %d conditions on arguments; the limit is %d", count, maxConditions)
	}
	program, err := translate(profile, options, true)
	if err != nil {
		return nil, err
	}
	if program = shrink(program); len(program) > maxInstructions {
		return nil, fmt.Errorf("the profile compiles to %d instructions; the kernel takes %d", len(program), maxInstructions)
	}
	return program.encode(), nil
}

// translate returns lockrun's prelude, its table, and libseccomp's program for the remaining rules.
// Without useTable, libseccomp gets all of them.
func translate(profile *specs.LinuxSeccomp, options Options, useTable bool) (code, error) {
	fallback, err := newVerdict(profile.DefaultAction, profile.DefaultErrnoRet)
	if err != nil {
		return nil, fmt.Errorf("default action: %w", err)
	}
	filter, err := libseccomp.NewFilter(fallback.library)
	if err != nil {
		return nil, err
	}
	defer filter.Release()
	for _, name := range profile.Architectures {
		arch, err := parseArch(name)
		if err == nil {
			err = filter.AddArch(arch)
		}
		if err != nil {
			return nil, fmt.Errorf("architecture %q: %w", name, err)
		}
	}
	plain := &table{}
	if useTable {
		plain = newTable(profile, fallback)
	}
	for _, rule := range profile.Syscalls {
		if err := addRule(filter, plain, rule, fallback); err != nil {
			return nil, fmt.Errorf("rule for %s: %w", strings.Join(rule.Names[:min(len(rule.Names), 3)], ", "), err)
		}
	}
	body, err := export(filter)
	if err != nil {
		return nil, fmt.Errorf("export the program: %w", err)
	}
	return slices.Concat(prelude(profile, fallback, options), plain.code(), withNumberLoaded(body, profileABIs(profile))), nil
}

// parseArch takes a name in any case, with or without its prefix.
func parseArch(name specs.Arch) (libseccomp.ScmpArch, error) {
	return libseccomp.GetArchFromString(strings.TrimPrefix(string(name), "SCMP_ARCH_"))
}

func addRule(filter *libseccomp.ScmpFilter, plain *table, rule specs.LinuxSyscall, fallback verdict) error {
	action, err := newVerdict(rule.Action, rule.ErrnoRet)
	if err != nil || action == fallback {
		return err
	}
	alternatives, err := conditions(rule.Args)
	if err != nil {
		return err
	}
	for _, name := range rule.Names {
		if len(rule.Args) == 0 && plain.add(name, action) {
			continue
		}
		call, err := libseccomp.GetSyscallFromName(name)
		if err != nil {
			// The prelude handles recent calls, but cannot test their arguments. Any other name does not exist on this machine.
			if _, recent := recentCalls[name]; recent && len(rule.Args) > 0 && rule.Action != specs.ActAllow {
				return fmt.Errorf("libseccomp %s cannot filter the arguments of %s", LibraryVersion(), name)
			}
			continue
		}
		for _, all := range alternatives {
			if err := filter.AddRuleConditional(call, action.library, all); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

// conditions returns alternatives, each a set of conditions that must all be true. Existing
// profiles mean "any of these" when they test one argument twice.
func conditions(args []specs.LinuxSeccompArg) ([][]libseccomp.ScmpCondition, error) {
	var all []libseccomp.ScmpCondition
	repeated := false
	for _, arg := range args {
		operator, known := operators[arg.Op]
		if !known {
			return nil, fmt.Errorf("unknown operator %q", arg.Op)
		}
		condition, err := libseccomp.MakeCondition(arg.Index, operator, arg.Value, arg.ValueTwo)
		if err != nil {
			return nil, err
		}
		repeated = repeated || slices.ContainsFunc(all, func(c libseccomp.ScmpCondition) bool { return c.Argument == arg.Index })
		all = append(all, condition)
	}
	if repeated {
		return slices.Collect(slices.Chunk(all, 1)), nil
	}
	return [][]libseccomp.ScmpCondition{all}, nil
}
