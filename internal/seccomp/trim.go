package seccomp

/*
#include <malloc.h>

static void trim_heap(void)
{
#ifdef __GLIBC__
	malloc_trim(0);
#endif
}
*/
import "C"

// trimHeap gives back the mebibyte that libseccomp has freed, which a box would otherwise keep for life.
func trimHeap() { C.trim_heap() }
