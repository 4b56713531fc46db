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

// trimHeap gives back the mebibyte that libseccomp has freed, which a box's keeper would otherwise keep until it exits.
func trimHeap() { C.trim_heap() }
