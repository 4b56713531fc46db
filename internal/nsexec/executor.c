// The executor carries out plans: lists of system calls that Go has prepared. It holds no policy.
//
// Go copies this file's machine code, and nothing else, into a sealed executable (image.go). So:
//   - every function is marked EXECUTOR;
//   - there are no globals, string literals, switch tables or library calls.
// TestExecutorIsSelfContained checks the compiler's output for both.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "executor.h"
#include "freestanding.h"

enum { EXIT_BROKEN = 125, RACES_MAX = 128, KILL_PAUSE_NS = 500000 };

#define SLOT(address) (*(volatile int32_t *)(uintptr_t)(address))
#define CONTROL SLOT(ARENA_BASE)

union rights {
	struct cmsghdr header;
	char space[CMSG_SPACE(FILES_MAX * sizeof(int))];
};

EXECUTOR __attribute__((noreturn)) static void quit(int status)
{
	SYS(exit_group, status);
	__builtin_trap();
}

EXECUTOR static void require(bool condition)
{
	if (!condition)
		quit(EXIT_BROKEN);
}

EXECUTOR static bool in_arena(uint64_t address, uint64_t size)
{
	return address >= ARENA_BASE && address <= ARENA_END && size <= ARENA_END - address;
}

EXECUTOR static uint64_t checked_slot(uint64_t address)
{
	require(in_arena(address, sizeof(int32_t)) && address % sizeof(int32_t) == 0);
	return address;
}

// Volatile, or the compiler would turn these loops into library calls.
EXECUTOR static void copy(volatile char *to, const char *from, size_t size)
{
	for (size_t i = 0; i < size; i++)
		to[i] = from[i];
}

EXECUTOR static size_t length(const volatile char *text, size_t limit)
{
	size_t size = 0;
	while (size < limit && text[size])
		size++;
	return size;
}

EXECUTOR static void describe(volatile struct msghdr *message, struct iovec *parts, size_t count, void *rights, size_t size)
{
	message->msg_name = NULL;
	message->msg_namelen = 0;
	message->msg_iov = parts;
	message->msg_iovlen = count;
	message->msg_control = rights;
	message->msg_controllen = size;
	message->msg_flags = 0;
}

// If Go is gone there is nobody to tell, but the plan may still have cleaning up to do.
// For the same reason a supervisor never waits for Go to read.
EXECUTOR static void reply(uint32_t kind, uint32_t step, uint32_t value)
{
	struct reply header = {kind, step, value};
	SYS(sendto, CONTROL, &header, sizeof header, MSG_NOSIGNAL | (kind >= REPLY_STATUS ? MSG_DONTWAIT : 0));
}

EXECUTOR static long send_data(uint64_t address, uint64_t size, int fd)
{
	require(size == 0 || in_arena(address, size));
	struct reply header = {REPLY_DATA, 0, size};
	struct iovec parts[2] = {{&header, sizeof header}, {(void *)address, size}};
	union rights rights;
	rights.header.cmsg_len = CMSG_LEN(sizeof fd);
	rights.header.cmsg_level = SOL_SOCKET;
	rights.header.cmsg_type = SCM_RIGHTS;
	copy((char *)CMSG_DATA(&rights.header), (char *)&fd, sizeof fd);
	struct msghdr message;
	describe(&message, parts, 2, &rights, fd < 0 ? 0 : CMSG_LEN(sizeof fd));
	return SYS(sendmsg, CONTROL, &message, MSG_NOSIGNAL);
}

EXECUTOR static long resolve(int root, const char *path, uint64_t flags)
{
	struct open_how how = {O_PATH | O_CLOEXEC | flags, 0, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
	long fd = -EAGAIN; // a rename or mount anywhere on the host can interrupt a walk through ".."
	for (int i = 0; i < RACES_MAX && fd == -EAGAIN; i++)
		fd = SYS(openat2, root, path, &how, sizeof how);
	return fd;
}

// Replaces path's component from start to end, a link in parent, with the link's target.
EXECUTOR static long expand_link(int parent, const char *name, char *path, size_t start, size_t end)
{
	char target[PATH_LIMIT];
	long count = SYS(readlinkat, parent, name, target, sizeof target);
	if (count <= 0)
		return count == -EINVAL ? 0 : count; // no link, so another process has just made it
	if (target[0] == '/')
		start = 0;
	size_t rest = length(path + end, PATH_LIMIT) + 1;
	if (start + count + rest > PATH_LIMIT)
		return -ENAMETOOLONG;
	copy(target + count, path + end, rest);
	copy(path + start, target, count + rest);
	return 0;
}

// Makes the first missing component of path, or rewrites path if that is a dangling link.
EXECUTOR static long make_first_missing(int root, char *path, int create)
{
	char prefix[PATH_LIMIT];
	size_t size = length(path, PATH_LIMIT), start = size, end;
	copy(prefix, path, size + 1);
	long parent = -ENOENT;
	while (parent == -ENOENT) {
		for (end = start; end > 0 && path[end - 1] == '/';)
			end--;
		if (end == 0)
			return -ENOENT;
		for (start = end; start > 0 && path[start - 1] != '/';)
			start--;
		prefix[end] = prefix[start] = 0;
		parent = start ? resolve(root, prefix, 0) : SYS(fcntl, root, F_DUPFD_CLOEXEC, 0);
		prefix[start] = path[start];
	}
	if (parent < 0)
		return parent;
	const char *name = prefix + start;
	long outcome = create == CREATE_FILE && end == size ? SYS(mknodat, parent, name, S_IFREG | 0644, 0) : SYS(mkdirat, parent, name, 0755);
	if (outcome == -EEXIST)
		outcome = expand_link(parent, name, path, start, end);
	SYS(close, parent);
	return outcome;
}

EXECUTOR static long open_in_root(int root, uint64_t address, int create, uint64_t flags)
{
	require(in_arena(address, 1));
	size_t room = ARENA_END - address < PATH_LIMIT ? ARENA_END - address : PATH_LIMIT;
	size_t size = length((char *)address, room);
	if (size == room)
		return -ENAMETOOLONG;
	char path[PATH_LIMIT];
	copy(path, (char *)address, size + 1);
	for (int i = 0; i < PATH_LIMIT; i++) {
		long outcome = resolve(root, path, flags);
		if (outcome != -ENOENT || create == CREATE_NOTHING)
			return outcome;
		outcome = make_first_missing(root, path, create);
		if (outcome < 0)
			return outcome;
	}
	return -ELOOP;
}

// Reaps every child that has ended and reports on the command. Returns whether the command is over.
EXECUTOR static bool reap(int command)
{
	int status;
	for (long pid; (pid = SYS(wait4, -1, &status, WNOHANG | WUNTRACED, 0)) > 0;) {
		if (pid != command)
			continue;
		reply(REPLY_STATUS, 0, status);
		if (!WIFSTOPPED(status))
			return true;
	}
	return false;
}

// Returns when the command ends, the timer fires or Go is gone.
EXECUTOR static long supervise(int command, int children, int timer)
{
	struct pollfd watched[3] = {{children, POLLIN, 0}, {timer, POLLIN, 0}, {CONTROL, POLLIN, 0}};
	while (!reap(command)) {
		long ready = SYS(ppoll, watched, 3, NULL, NULL);
		if (ready < 0 && ready != -EINTR)
			return ready;
		struct signalfd_siginfo info;
		if (watched[0].revents)
			SYS(read, children, &info, sizeof info);
		if (watched[1].revents) {
			reply(REPLY_DEADLINE, 0, 0);
			return 0;
		}
		struct signal_request request;
		if (watched[2].revents) {
			if (SYS(read, CONTROL, &request, sizeof request) != sizeof request)
				return 0;
			SYS(kill, request.pid, request.signal);
		}
	}
	return 0;
}

// Kills each child and its process group. It reads the whole list: the first part may be all
// zombies, which stay until a tracer further down is dead.
EXECUTOR static long kill_children(int children)
{
	long own_group = SYS(getpgid, 0), pid = 0, size;
	char list[PATH_LIMIT];
	for (long offset = 0; (size = SYS(pread64, children, list, sizeof list, offset)) > 0; offset += size) {
		for (long i = 0; i < size; i++) {
			if (list[i] != ' ') {
				pid = 10 * pid + list[i] - '0';
				continue;
			}
			long group = SYS(getpgid, pid);
			require(pid > 1);
			if (group > 1 && group != own_group)
				SYS(kill, -group, SIGKILL);
			SYS(kill, pid, SIGKILL);
			pid = 0;
		}
	}
	return size;
}

// Kills every descendant of a subreaper. Killing whole process groups outruns any fork, as long as
// no new group can be made.
EXECUTOR static long kill_descendants(int children)
{
	for (;;) {
		long error = kill_children(children), pid;
		if (error < 0)
			return error;
		while ((pid = SYS(wait4, -1, NULL, __WALL | WNOHANG, 0)) > 0)
			;
		if (pid == -ECHILD)
			return 0;
		// Not a blocking wait: a traced child is reported only once its tracer, not yet listed, is gone.
		volatile struct timespec pause;
		pause.tv_sec = 0, pause.tv_nsec = KILL_PAUSE_NS;
		SYS(nanosleep, &pause, NULL);
	}
}

EXECUTOR static long check(long value, long mask, long want, long error)
{
	return (value & mask) == want ? (uint32_t)value : -error;
}

EXECUTOR static long perform(int op, const long *a)
{
	if (op >= 0)
		return sys6(op, a[0], a[1], a[2], a[3], a[4], a[5]);
	if (op >= OP_SEND)
		return op == OP_SEND ? send_data(a[0], a[1], a[2]) : check(a[0], a[1], a[2], a[3]);
	if (op >= OP_SUPERVISE)
		return op == OP_OPEN_IN ? open_in_root(a[0], a[1], a[2], a[3]) : supervise(a[0], a[1], a[2]);
	require(op == OP_KILL_ALL);
	return kill_descendants(a[0]);
}

EXECUTOR static void run(const struct step *steps, uint32_t count)
{
	for (uint64_t i = 0; i < count; i++) {
		const struct step *step = &steps[i];
		long args[6];
		for (int n = 0; n < 6; n++)
			args[n] = step->slot_args >> n & 1 ? SLOT(checked_slot(step->args[n])) : step->args[n];
		long result = perform(step->op, args);
		if (step->child_socket && result == 0) {
			SYS(close, CONTROL);
			CONTROL = SLOT(checked_slot(step->child_socket));
			return;
		}
		if (result < 0 && (result <= -128 || !(step->tolerated[-result / 64] >> -result % 64 & 1))) {
			reply(REPLY_FAILED, i, -result);
			quit(EXIT_BROKEN);
		}
		if (step->result)
			SLOT(checked_slot(step->result)) = result;
		i += result < 0 ? step->skip_if_tolerated : step->skip_if_ok;
	}
	reply(REPLY_DONE, count, 0);
}

// Reads the next batch into the arena. Returns false when Go has closed the socket.
EXECUTOR static bool receive(struct batch *batch)
{
	struct iovec part = {batch, sizeof *batch};
	union rights rights;
	struct msghdr message;
	describe(&message, &part, 1, &rights, sizeof rights);
	long size = SYS(recvmsg, CONTROL, &message, MSG_WAITALL | MSG_CMSG_CLOEXEC);
	if (size <= 0)
		return false;
	require(size == sizeof *batch && !(message.msg_flags & MSG_CTRUNC));
	require(batch->size <= BATCH_MAX && batch->size % 8 == 0 && batch->steps <= batch->size / sizeof(struct step));

	size_t files_size = batch->files * sizeof(int);
	require((message.msg_controllen ? rights.header.cmsg_len - CMSG_LEN(0) : 0) == files_size);
	require(batch->files <= FILES_MAX);
	copy((char *)FILE_SLOTS, (char *)CMSG_DATA(&rights.header), files_size);

	for (uint64_t have = 0; have < batch->size; have += size) {
		size = SYS(read, CONTROL, BATCH_BASE + have, batch->size - have);
		require(size > 0);
	}
	return true;
}

#ifdef __x86_64__
__attribute__((force_align_arg_pointer)) // the kernel jumps here; it does not call
#endif
EXECUTOR void executor_main(void)
{
	for (struct batch batch; receive(&batch);)
		run((struct step *)(uintptr_t)(BATCH_BASE + batch.size) - batch.steps, batch.steps);
	quit(0);
}
