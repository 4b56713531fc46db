// A libFuzzer target for the executor. An input's front is what the control socket delivers, and its
// back, read in reverse, chooses the kernel's answers. No call reaches the real kernel, and each
// touches all the memory that the real one could, so that ASan sees a buffer that is too short.
#include "hosted.h"

#include <setjmp.h>

enum { CALLS_MAX = 20000 };

static const uint8_t *front, *back;
static int calls;
static jmp_buf ended;

static unsigned choice(void) { return back > front ? *--back : 0; }

#define ONE_OF(...) ((long[]){__VA_ARGS__})[choice() % (sizeof((long[]){__VA_ARGS__}) / sizeof(long))]

static void read_ends(const volatile char *data, size_t size)
{
	if (size)
		(void)data[0], (void)data[size - 1];
}

static long deliver(char *to, size_t size)
{
	read_ends(to, size);
	if (size > (size_t)(back - front))
		size = back - front;
	memcpy(to, front, size);
	front += size;
	return size;
}

static long deliver_header(struct msghdr *message)
{
	memset(message->msg_control, 0, message->msg_controllen);
	size_t files = choice(), room = message->msg_controllen;
	struct cmsghdr *rights = message->msg_control;
	rights->cmsg_len = CMSG_LEN(files * sizeof(int));
	message->msg_controllen = files ? rights->cmsg_len : 0;
	if (rights->cmsg_len > room)
		message->msg_controllen = rights->cmsg_len = room, message->msg_flags = MSG_CTRUNC;
	return deliver(message->msg_iov->iov_base, message->msg_iov->iov_len);
}

// A link's target is of any length that fits, with slashes here and there.
static long read_link(char *target, size_t room)
{
	size_t size = choice() * 16, period = choice() + 1;
	size += choice() % 32;
	memset(target, 'x', room);
	for (size_t i = choice() % 2; i < room; i += period)
		target[i] = '/';
	return size == 0 ? ONE_OF(-EINVAL, -ENOENT) : (long)(size < room ? size : room);
}

static long list_children(char *list, size_t room)
{
	size_t size = choice() * 17;
	for (size_t i = 0; i < room; i++)
		list[i] = "4194303 "[i % 8];
	return size < room ? size : room;
}

static long with_path(long path, long result)
{
	if (strlen((char *)path) >= PATH_LIMIT)
		abort();
	return result;
}

static long sys6(long nr, long a, long b, long c, long d, long e, long f) { return ONE_OF(0, 3, -ENOENT, -127, -128, -4095); }

static long own_call(long nr, long a, long b, long c, long d)
{
	if (nr == SYS_exit_group || ++calls > CALLS_MAX)
		longjmp(ended, 1);
	struct msghdr *message = (struct msghdr *)b;
	switch (nr) {
	case SYS_recvmsg:
		return deliver_header(message);
	case SYS_read:
		return deliver((char *)b, c);
	case SYS_sendto:
		read_ends((char *)b, c);
		return c;
	case SYS_sendmsg:
		for (size_t i = 0; i < message->msg_iovlen; i++)
			read_ends(message->msg_iov[i].iov_base, message->msg_iov[i].iov_len);
		read_ends(message->msg_control, message->msg_controllen);
		return ONE_OF(1, -EPIPE);
	case SYS_openat2:
		read_ends((char *)c, d);
		return with_path(b, ONE_OF(3, -ENOENT, -ENOENT, -EAGAIN, -EACCES));
	case SYS_mkdirat:
	case SYS_mknodat:
		return with_path(b, ONE_OF(0, -EEXIST, -EEXIST, -EROFS));
	case SYS_readlinkat:
		return with_path(b, read_link((char *)c, d));
	case SYS_pread64:
		return list_children((char *)b, c);
	case SYS_ppoll:
		for (long i = 0; i < b; i++)
			((struct pollfd *)a)[i].revents = ONE_OF(POLLIN, 0);
		return ONE_OF(1, -EINTR, -ENOMEM);
	case SYS_wait4:
		if (b)
			*(int *)b = choice();
		return ONE_OF(-ECHILD, 0, 3);
	default:
		return ONE_OF(0, 3, -ESRCH);
	}
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	map_arena();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	front = data, back = data + size, calls = 0;
	madvise((void *)ARENA_BASE, ARENA_END - ARENA_BASE, MADV_DONTNEED);
	if (!setjmp(ended))
		executor_main();
	return 0;
}
