package nsexec

// TolerateAll lets the plan go on when the step fails, for a plan that checks the result itself.
func (s Step) TolerateAll() Step {
	tolerated := &s.plan.steps[s.index].tolerated
	for i := range tolerated {
		tolerated[i] |= ^tolerated[i]
	}
	return s
}
