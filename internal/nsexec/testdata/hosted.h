// Builds the executor as part of an ordinary program, which the sanitizers need. The including file
// defines sys6, for a plan's steps, and own_call, for the executor's own system calls.
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static long sys6(long nr, long a, long b, long c, long d, long e, long f);
static long own_call(long nr, long a, long b, long c, long d);

#define LOCKRUN_FREESTANDING_H
#define EXECUTOR
#define SYS_PADDED(nr, a, b, c, d, ...) own_call(nr, (long)(a), (long)(b), (long)(c), (long)(d))
#define SYS(name, ...) SYS_PADDED(SYS_##name, __VA_ARGS__, 0, 0, 0, 0)
#include "../executor.c"

// ASan knows nothing of the arena's ends, so closed pages lie on both sides of it.
static void map_arena(void)
{
	const size_t guard = 1 << 20, size = ARENA_END - ARENA_BASE;
	char *arena = (char *)ARENA_BASE;
	if (mmap(arena - guard, size + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED ||
	    mprotect(arena, size, PROT_READ | PROT_WRITE))
		abort();
}
