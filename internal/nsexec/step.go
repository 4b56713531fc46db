package nsexec

import "golang.org/x/sys/unix"

// Step is a step of a plan. It can be adjusted until the plan is sent.
type Step struct {
	plan   *Plan
	planID owner
	index  int
}

// wire returns the step's encoded form. The pointer is valid until another step is added.
func (s Step) wire() *wireStep {
	if s.planID != s.plan.id {
		s.plan.reject(errStepSent)
		return new(wireStep)
	}
	return &s.plan.steps[s.index]
}

// Into stores the step's result in a slot. The result of a tolerated failure is -errno.
func (s Step) Into(slot Slot) Step {
	step := s.wire()
	if step.result != 0 {
		s.plan.reject(errSecondResult)
	}
	step.result = s.plan.checkedSlot(slot)
	return s
}

// Result returns a temporary slot that receives the step's result.
func (s Step) Result() Slot {
	slot := s.plan.NewSlot()
	s.Into(slot)
	return slot
}

// Keep returns a kept slot that receives the step's result.
func (s Step) Keep() Slot {
	slot := s.plan.newKeptSlot()
	s.Into(slot)
	return slot
}

// Tolerate lets the plan continue if the step fails with one of these errors.
func (s Step) Tolerate(errnos ...unix.Errno) Step {
	tolerated := &s.wire().tolerated
	for _, errno := range errnos {
		if errno == 0 || errno >= unix.Errno(64*len(tolerated)) {
			s.plan.reject(errErrnoRange)
			break
		}
		tolerated[errno/64] |= 1 << (errno % 64)
	}
	return s
}

// TolerateAll lets the plan continue if the step fails, for a plan that checks the result itself.
func (s Step) TolerateAll() Step {
	s.wire().tolerated = [2]u64{^u64(0), ^u64(0)}
	return s
}

// Branch runs the steps that succeeded adds if this step succeeds, and those that failed adds if it fails with one of
// errnos. Either function may be nil. They may not fetch anything, fork, or send the plan.
func (s Step) Branch(succeeded, failed func(), errnos ...unix.Errno) {
	p, label := s.plan, s.plan.label
	switch s.Tolerate(errnos...); {
	case s.index != len(p.steps)-1:
		p.reject(errBranchNotLast)
	case failed != nil && s.wire().tolerated == [2]u64{}:
		p.reject(errDeadBranch)
	}
	p.openBranches++
	jump := s
	if succeeded != nil {
		succeeded()
		if failed != nil {
			jump = p.Call(opCheck) // a step that always succeeds, to jump over the other side
		}
		s.wire().skip_if_tolerated = u32(len(p.steps) - 1 - s.index)
	}
	if failed != nil {
		p.label = label
		failed()
		jump.wire().skip_if_ok = u32(len(p.steps) - 1 - jump.index)
	}
	p.label = label
	p.openBranches--
}
