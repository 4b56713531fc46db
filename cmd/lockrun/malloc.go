package main

/*
#include <malloc.h>

// glibc would map an arena for each of the Go runtime's threads, for the one small block that it frees.
__attribute__((constructor)) static void use_one_arena(void)
{
#ifdef M_ARENA_MAX
	mallopt(M_ARENA_MAX, 1);
#endif
}
*/
import "C"
