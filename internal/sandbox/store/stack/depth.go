package stack

const (
	// MaxDepth bounds a stack, since each layer slows the first lookup of a name and takes room in the mount's options.
	MaxDepth = 16
	// minMerged is the fewest layers that are worth merging.
	minMerged = 4
	// cheapMerge is how much may be copied to shorten a stack that is not yet full.
	cheapMerge = 1 << 20
)

// Base returns the part of the stack on which the next layer is to be put. That layer must take in all those above.
//
// A layer is merged only with others that are together at least half of its size, as in a size-tiered log. So a file
// is copied a logarithmic number of times, and small edits never cause a large environment to be copied.
func (s Stack) Base() Stack {
	isFull := len(s) >= MaxDepth
	kept, merged := len(s), int64(0)
	for ; kept > 0; kept-- {
		size := s[kept-1].Size
		isNeeded := isFull && len(s)-kept < minMerged
		isComparable := merged == 0 || size <= 2*merged
		if !isNeeded && (!isComparable || !isFull && merged+size > cheapMerge) {
			break
		}
		merged += size
	}
	if len(s)-kept < minMerged {
		return s
	}
	return s[:kept]
}
