package why

import (
	"cmp"
	"slices"

	"github.com/lockrun/lockrun/internal/event"
)

// The report is bounded, so that its last line is never cut and a job's record fits in one message.
const (
	maxDenials     = 100
	maxTargetBytes = 32 << 10
	maxOptionBytes = 8 << 10
)

// report turns findings, the likeliest first, into denials.
func (s *sandbox) report(found []finding) (denied []event.Denial) {
	mergeCures(found)
	// If not all fit, one finding for each cure is worth more than many for one.
	var first, repeats []int
	cures := map[string]bool{}
	for i, f := range found {
		if text := f.cure.String(); cures[text] {
			repeats = append(repeats, i)
		} else {
			cures[text], first = true, append(first, i)
		}
	}
	var kept []int
	targetBytes, optionBytes := 0, 0
	for _, i := range slices.Concat(first, repeats) {
		size := len(found[i].cure.String())
		if targetBytes += len(found[i].target) + size; len(kept) < len(first) {
			optionBytes += size + 1
		}
		if len(kept) == maxDenials || targetBytes > maxTargetBytes || optionBytes > maxOptionBytes {
			break
		}
		kept = append(kept, i)
	}
	slices.Sort(kept)
	warnings := map[string]string{}
	for _, i := range kept {
		f, text := found[i], found[i].cure.String()
		if _, isKnown := warnings[text]; !isKnown {
			warnings[text] = s.warningFor(f.cure)
		}
		denial := event.Denial{Kind: f.kind, Target: f.target, Option: text, Reason: f.reason, Warning: cmp.Or(warnings[text], f.warning)}
		if wider := f.includedIn.String(); slices.ContainsFunc(kept, func(i int) bool { return found[i].cure.String() == wider }) {
			denial.IncludedIn = wider
		}
		denied = append(denied, denial)
	}
	return denied
}

// mergeCures gives a finding another's cure if that includes its own, except that a mere probe does not widen the cure
// of a likelier cause. A cure with another flag is only noted: the user may want just the narrower right.
func mergeCures(found []finding) {
	for i := range found {
		f := &found[i]
		for _, other := range found {
			if len(f.cure) == 0 || len(other.cure) == 0 || !other.cure.includes(f.cure) {
				continue
			}
			if other.cure[0].flag != f.cure[0].flag {
				if f.includedIn == nil || other.cure.includes(f.includedIn) {
					f.includedIn = other.cure
				}
			} else if other.likelihood >= f.likelihood {
				f.cure, f.warning = other.cure, cmp.Or(other.warning, f.warning)
			}
		}
	}
}

func (c cure) includes(other cure) bool {
	return !slices.ContainsFunc(other, func(needed option) bool {
		return !slices.ContainsFunc(c, func(given option) bool { return given.includes(needed) })
	})
}
