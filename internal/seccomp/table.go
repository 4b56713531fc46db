package seccomp

import (
	"cmp"
	"runtime"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	libseccomp "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

// table holds the rules that are no more than a verdict for a call's number, which is nearly all of a usual profile.
// libseccomp's time grows with the square of its rules, so it gets only the others.
type table struct {
	abis []abi
	// rows has the calls of each of abis.
	rows [][]tableRow
	// mentions counts the rules that name a call, leaving out those that repeat the default.
	mentions map[string]int
}

// tableRow gives one verdict to the numbers from first to last.
type tableRow struct{ first, last, verdict uint32 }

// On x86, these two calls stand for others, whose numbers libseccomp gives as negative but above lackedCalls.
// From there down, a number means that the ABI lacks the call.
const (
	socketMultiplexer = "socketcall"
	ipcMultiplexer    = "ipc"
	lackedCalls       = -10000
)

// profileABIs returns those that a profile has rules for. libseccomp's program kills a process that uses another.
func profileABIs(profile *specs.LinuxSeccomp) []abi {
	return slices.DeleteFunc(slices.Clone(machineABIs[runtime.GOARCH]), func(a abi) bool {
		return a != nativeABI() && !slices.ContainsFunc(profile.Architectures, func(name specs.Arch) bool {
			arch, _ := parseArch(name) // translate reports the error
			return arch == a.arch
		})
	})
}

func newTable(profile *specs.LinuxSeccomp, fallback verdict) *table {
	t := &table{abis: profileABIs(profile), mentions: map[string]int{}}
	t.rows = make([][]tableRow, len(t.abis))
	for _, rule := range profile.Syscalls {
		if action, _ := newVerdict(rule.Action, rule.ErrnoRet); action != fallback { // addRule reports the error
			for _, name := range rule.Names {
				t.mentions[name]++
			}
		}
	}
	return t
}

// add takes a rule without conditions, and reports whether it did. It leaves a call that
// has several rules, or that is multiplexed, to libseccomp, which knows how those combine.
func (t *table) add(name string, action verdict) bool {
	if t.mentions[name] != 1 || name == socketMultiplexer || name == ipcMultiplexer {
		return false
	}
	numbers := make([]libseccomp.ScmpSyscall, 0, 3)
	for _, abi := range t.abis {
		number, err := libseccomp.GetSyscallFromNameByArch(name, abi.arch)
		if err != nil || number < 0 && number > lackedCalls {
			return false
		}
		numbers = append(numbers, number)
	}
	for i, number := range numbers {
		if number >= 0 {
			t.rows[i] = append(t.rows[i], tableRow{uint32(number), uint32(number), action.kernel})
		}
	}
	return true
}

// code returns the verdict for a call that is in the table. For any other it falls off its end.
func (t *table) code() (program code) {
	for i, abi := range t.abis {
		program = slices.Concat(program, load(offsetArch), when(unix.BPF_JEQ, abi.audit, load(offsetNumber), searchRows(joinRows(t.rows[i]))))
	}
	return program
}

// joinRows sorts rows, and joins the neighbours that have the same verdict.
func joinRows(rows []tableRow) (joined []tableRow) {
	slices.SortFunc(rows, func(a, b tableRow) int { return cmp.Compare(a.first, b.first) })
	for _, row := range rows {
		if last := len(joined) - 1; last >= 0 && joined[last].last+1 == row.first && joined[last].verdict == row.verdict {
			joined[last].last = row.last
		} else {
			joined = append(joined, row)
		}
	}
	return joined
}

// searchRows is a binary search. A number that the upper half lacks goes on to the lower, where it is too high for every row.
func searchRows(rows []tableRow) code {
	switch len(rows) {
	case 0:
		return nil
	case 1:
		return when(unix.BPF_JGE, rows[0].first, code{{Code: opAbove, K: rows[0].last, Jt: 1}}, answer(rows[0].verdict))
	}
	middle := len(rows) / 2
	return append(when(unix.BPF_JGE, rows[middle].first, searchRows(rows[middle:])), searchRows(rows[:middle])...)
}
