package testbed

import "runtime"

// HeapKeptBy returns how much more memory is reachable after work than before it.
func HeapKeptBy(work func()) int64 {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	work()
	runtime.GC()
	runtime.ReadMemStats(&after)
	return int64(after.HeapAlloc) - int64(before.HeapAlloc)
}
