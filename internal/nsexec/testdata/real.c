// The executor on the real kernel, with its control socket as descriptor 3.
#include "hosted.h"

static long sys6(long nr, long a, long b, long c, long d, long e, long f)
{
	long result = syscall(nr, a, b, c, d, e, f);
	return result < 0 ? -errno : result;
}

static long own_call(long nr, long a, long b, long c, long d) { return sys6(nr, a, b, c, d, 0, 0); }

int main(void)
{
	map_arena();
	CONTROL = 3;
	executor_main();
}
