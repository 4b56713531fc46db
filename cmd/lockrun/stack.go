package main

// growStack has Go enlarge the stack once, while it is shallow. To copy a deep one, the runtime
// faults in the tables of every function on it.
//
//go:noinline
func growStack(i int) byte {
	var frame [16 << 10]byte
	return frame[i]
}
