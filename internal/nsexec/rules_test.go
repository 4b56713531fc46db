package nsexec

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func getpid(p *Plan) Step { return p.Call(unix.SYS_GETPID) }

// fork plans a child of the plan's executor, and returns an empty plan for the child.
func fork(t *testing.T, p *Plan) *Plan {
	t.Helper()
	child, err := p.Fork(func(forks func(Step) Step) { forks(p.Call(unix.SYS_CLONE, int(unix.SIGCHLD), 0)) })
	must(t, err)
	t.Cleanup(child.Close)
	return child.Plan()
}

func TestPlanThatBreaksARuleDoesNotRun(t *testing.T) {
	inBranch := func(add func(p *Plan)) func(*testing.T, *Plan) {
		return func(_ *testing.T, p *Plan) { getpid(p).Branch(func() { add(p) }, nil) }
	}
	afterSend := func(get func(p *Plan) any) func(*testing.T, *Plan) {
		return func(t *testing.T, p *Plan) {
			old := get(p)
			mustRun(t, p)
			p.Bytes(make([]byte, 64)) // the old place is in use again
			p.Call(unix.SYS_GETPID, old)
		}
	}
	call := func(args ...any) func(*testing.T, *Plan) {
		return func(_ *testing.T, p *Plan) { p.Call(unix.SYS_GETPID, args...) }
	}
	for _, test := range []struct {
		name  string
		want  error
		build func(t *testing.T, p *Plan)
	}{
		{"data fetched in a branch", errReplyInBranch, inBranch(func(p *Plan) { p.FetchValue(Control, new(int)) })},
		{"file fetched in a branch", errReplyInBranch, inBranch(func(p *Plan) { p.FetchFile(Control, unix.Close) })},
		{"optional file fetched in a branch", errReplyInBranch, inBranch(func(p *Plan) { p.FetchFileIfAny(Control, unix.Close) })},
		{"fetch after an inner branch", errReplyInBranch, inBranch(func(p *Plan) {
			p.If(Control, 0, 0, func() {}, nil)
			p.FetchValue(Control, new(int))
		})},
		{"fetch on the failing side", errReplyInBranch, func(_ *testing.T, p *Plan) {
			p.If(Control, 0, 0, nil, func() { p.FetchValue(Control, new(int)) })
		}},
		{"fork in a branch", errForkInBranch, func(t *testing.T, p *Plan) { getpid(p).Branch(func() { fork(t, p) }, nil) }},
		{"send in a branch", errSendInBranch, inBranch(func(p *Plan) { _ = p.Send() })},
		{"branch on an earlier step", errBranchNotLast, func(_ *testing.T, p *Plan) {
			first := getpid(p)
			getpid(p)
			first.Branch(func() {}, nil)
		}},
		{"branch that cannot run", errDeadBranch, func(_ *testing.T, p *Plan) { getpid(p).Branch(nil, func() {}) }},

		{"temporary slot after a send", errNotOwned, afterSend(func(p *Plan) any { return getpid(p).Result() })},
		{"lent descriptor after a send", errNotOwned, afterSend(func(p *Plan) any { return p.Lend(2) })},
		{"data after a send", errNotOwned, afterSend(func(p *Plan) any { return p.String("text") })},
		{"result into another plan's slot", errNotOwned, func(_ *testing.T, p *Plan) { getpid(p).Into(p.executor.Plan().NewSlot()) }},
		{"pointer to another plan's data", errNotOwned, func(_ *testing.T, p *Plan) { p.Pointer(p.executor.Plan().String("text")) }},
		{"another executor's kept slot", errNotOwned, func(_ *testing.T, p *Plan) {
			getpid(p).Keep()
			p.Close(getpid(newExecutor(-1).Plan()).Keep())
		}},
		{"unset slot", errUnset, call(Slot(0))},
		{"slot past the data", errOutOfBounds, func(_ *testing.T, p *Plan) { p.Close(p.String("text").At(8)) }},
		{"fetch past the data", errOutOfBounds, func(_ *testing.T, p *Plan) { p.Fetch(p.String("text"), 9, nil) }},
		{"fetch past a kept slot", errOutOfBounds, func(_ *testing.T, p *Plan) { p.Fetch(Address(getpid(p).Keep()), 8, nil) }},
		{"misaligned slot", errMisaligned, func(_ *testing.T, p *Plan) { p.Close(p.String("text").At(2)) }},
		{"Go pointer", errGoPointer, func(_ *testing.T, p *Plan) { Value(p, [1]unix.SockFprog{}) }},
		{"Go slice", errGoPointer, func(_ *testing.T, p *Plan) { Value(p, []uint32{1}) }},

		{"int that would turn negative", errArgumentRange, call(math.MaxInt32 + 1)},
		{"int too low", errArgumentRange, call(math.MinInt32 - 1)},
		{"uint64 too high", errArgumentRange, call(uint64(math.MaxUint32))},
		{"uintptr too high", errArgumentRange, call(uintptr(1 << 32))},
		{"comparison with 33 bits", errArgumentRange, func(_ *testing.T, p *Plan) { p.Check(Control, -1, 1<<32, unix.EDOM) }},
		{"seven arguments", errArgumentCount, call(1, 2, 3, 4, 5, 6, 7)},
		{"unsupported type", errArgumentType, call(unix.SIGKILL)},
		{"errno that cannot be tolerated", errErrnoRange, func(_ *testing.T, p *Plan) { getpid(p).Tolerate(unix.EKEYREJECTED) }},
		{"check that cannot fail", errErrnoRange, func(_ *testing.T, p *Plan) { p.Check(Control, 0, 1, 0) }},

		{"step changed after a send", errStepSent, func(t *testing.T, p *Plan) {
			step := getpid(p)
			mustRun(t, p)
			getpid(p)
			step.TolerateAll()
		}},
		{"two results", errSecondResult, func(_ *testing.T, p *Plan) { getpid(p).Into(p.NewSlot()).Result() }},
		{"too many descriptors", errTooManyFiles, func(_ *testing.T, p *Plan) {
			for range MaxFiles + 1 {
				p.Lend(2)
			}
		}},
		{"plan for a supervising executor", errSupervising, func(t *testing.T, p *Plan) {
			none := p.NewSlot()
			p.Copy(-1, none)
			p.Supervise(none, none, none)
			must(t, p.Send())
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			executor, _ := spawn(t)
			plan, mark := executor.Plan(), filepath.Join(t.TempDir(), "ran")
			test.build(t, plan)
			plan.Call(unix.SYS_MKDIRAT, unix.AT_FDCWD, mark, 0o755)
			if err := plan.Run(); !errors.Is(err, test.want) {
				t.Errorf("got %v, want %v", err, test.want)
			}
			executor.StopSupervising()
			must(t, executor.Wait())
			if _, err := os.Stat(mark); err == nil {
				t.Error("the plan ran")
			}
		})
	}
}

func TestBrokenRuleSaysWhereItWasBroken(t *testing.T) {
	plan := newExecutor(-1).Plan()
	plan.Doing("seek in", "/file")
	plan.Call(unix.SYS_LSEEK, 0, 3<<30, 0)
	plan.Doing("something else")
	const want = "seek in /file: invalid plan: an argument does not fit in 32 bits: 3221225472"
	if err := plan.Send(); err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}

func TestValuesAtTheEdgeOfTheRangeArriveUnchanged(t *testing.T) {
	executor, _ := spawn(t)
	plan := executor.Plan()
	var low, high int
	slot := plan.NewSlot()
	plan.Copy(math.MinInt32, slot)
	plan.FetchValue(slot, &low)
	plan.Copy(math.MaxInt32, slot)
	plan.FetchValue(slot, &high)
	plan.Copy(uint32(math.MaxUint32-1), slot)
	plan.Check(slot, -1, math.MaxUint32-1, unix.EDOM)
	if mustRun(t, plan); low != math.MinInt32 || high != math.MaxInt32 {
		t.Errorf("got %d and %d", low, high)
	}
}

func TestChildInheritsOnlySlotsKeptBeforeItsFork(t *testing.T) {
	executor, pid := spawn(t)
	parent := executor.Plan()
	before := getpid(parent).Keep()
	child := fork(t, parent)
	after := getpid(parent).Keep()
	own := getpid(child).Keep() // it has the same address as after
	grandchild := fork(t, child)
	mustRun(t, parent)
	mustRun(t, child)

	var got int
	grandchild.FetchValue(before, &got)
	if mustRun(t, grandchild); got != pid {
		t.Errorf("the inherited slot holds %d, want %d", got, pid)
	}
	for plan, slot := range map[*Plan]Slot{child: after, grandchild: after, parent: own} {
		plan.FetchValue(slot, &got)
		if err := plan.Run(); !errors.Is(err, errNotOwned) {
			t.Errorf("slot %#x: got %v", slot, err)
		}
	}
}

func TestOnlyAnIdleExecutorIsHandedOver(t *testing.T) {
	executor, _ := spawn(t)
	if _, err := executor.HandOver(); !errors.Is(err, errRepliesPending) {
		t.Fatalf("with a reply unread: got %v", err)
	}
	must(t, executor.Wait())
	socket, err := executor.HandOver()
	must(t, err)
	attached, err := Attach(socket)
	must(t, err)
	defer attached.Close()
	mustRun(t, attached.Plan())
}
