package main

/*
#include <stdint.h>
#include <sys/mman.h>

// The linker puts the code and the read-only data between these.
extern const char __executable_start[], __init_array_start[];

// With this advice, the first start after a boot reads the binary into large pages, which later starts map with
// fewer faults. That saves 5% of a single run (see docs/performance.md).
__attribute__((constructor)) static void read_in_large_pages(void)
{
	uintptr_t start = (uintptr_t)__executable_start, end = (uintptr_t)__init_array_start & ~(uintptr_t)0xffff;
	madvise((void *)start, end - start, MADV_HUGEPAGE);
}
*/
import "C"
