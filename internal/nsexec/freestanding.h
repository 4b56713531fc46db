// What the executor has in place of a C library.
#ifndef LOCKRUN_FREESTANDING_H
#define LOCKRUN_FREESTANDING_H

#include <sys/syscall.h>

// Without vector registers the compiler has no reason to keep constants outside the code.
#define EXECUTOR __attribute__((section("lockrun_executor"), target("general-regs-only")))

// System calls return -errno on failure.
EXECUTOR static inline long sys6(long nr, long a, long b, long c, long d, long e, long f)
{
#if defined(__x86_64__)
	register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
	__asm__ volatile("syscall" : "+a"(nr) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
	return nr;
#elif defined(__aarch64__)
	register long x8 __asm__("x8") = nr, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
	register long x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
	__asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
	return x0;
#else
#error "lockrun supports x86-64 and arm64"
#endif
}

#define SYS_PADDED(nr, a, b, c, d, ...) sys6(nr, (long)(a), (long)(b), (long)(c), (long)(d), 0, 0)
#define SYS(name, ...) SYS_PADDED(SYS_##name, __VA_ARGS__, 0, 0, 0, 0)

#endif
