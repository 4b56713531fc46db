package stack

const (
	// MaxDepth bounds a stack, since each layer slows the first lookup of a name and takes room in the mount's options.
	MaxDepth = 16
	// topCapacity is the most that the last layer of a full stack may hold. Each level below may hold four times as much.
	topCapacity = 256 << 10
	// Small layers are merged early, once there are minMerged of them with at most cheapMerge in all.
	minMerged  = 4
	cheapMerge = 1 << 20
)

// WithRoomFor returns the layers on which new data of a size may be put. Its layer must take in all the others too.
//
// Large layers are kept out of the top levels, as in a levelled log. So a snapshot that adds much pays for the merge
// that it causes, and a small edit in each of many forks finds only small layers in its way.
func (s Stack) WithRoomFor(size int64) Stack {
	for len(s) >= MaxDepth || len(s) > 0 && size > topCapacity<<(2*(MaxDepth-1-len(s))) {
		size, s = size+s[len(s)-1].Size, s[:len(s)-1]
	}
	return s
}

// WithoutSmallTop leaves out a run of small layers at the top, if it is worth merging.
func (s Stack) WithoutSmallTop() Stack {
	kept, merged := len(s), int64(0)
	for ; kept > 0; kept-- {
		size := s[kept-1].Size
		if merged+size > cheapMerge || merged > 0 && size > 2*merged { // a larger layer would be copied again and again
			break
		}
		merged += size
	}
	if len(s)-kept < minMerged {
		return s
	}
	return s[:kept]
}
