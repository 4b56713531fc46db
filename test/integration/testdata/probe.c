// probe ACTION [ARG] does one thing, and prints "ok" or the name of the error.
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <netinet/in.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static int connect_unix(const char *path)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	strncpy(address.sun_path, path, sizeof address.sun_path - 1);
	if (path[0] == '@')
		address.sun_path[0] = 0;
	return connect(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&address,
		       offsetof(struct sockaddr_un, sun_path) + strlen(path));
}

static int connect_loopback(int port)
{
	struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
	return connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof address);
}

static char *reserve(size_t mebibytes)
{
	return mmap(NULL, mebibytes << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

// use holds the memory for long enough that a sampler sees it.
static int use(size_t mebibytes, unsigned seconds)
{
	char *memory = reserve(mebibytes);
	if (mprotect(memory, mebibytes << 20, PROT_READ | PROT_WRITE))
		return -1;
	for (size_t i = 0; i < mebibytes << 20; i += 4096)
		memory[i] = 1;
	return sleep(seconds);
}

// fork_many prints how many children it could have at once. If a fork failed, it then waits, so that
// a sampler can see them.
static int fork_many(int most, unsigned seconds)
{
	int count = 0;
	for (pid_t pid; count < most && (pid = fork()) >= 0; count++)
		if (pid == 0)
			_exit(pause());
	printf("%d\n", count);
	if (count < most)
		sleep(seconds);
	return count < most;
}

static int spin(int milliseconds)
{
	while (clock() / (CLOCKS_PER_SEC / 1000) < milliseconds)
		for (volatile int i = 0; i < 100000; i++)
			;
	return 0;
}

static long act(const char *action, const char *arg, const char *extra)
{
	int mode = strtol(extra, NULL, 8);
#define ON(name, call) if (!strcmp(action, name)) return call
	ON("chmod", (creat(arg, 0755), chmod(arg, mode)));
	ON("fchmod", fchmod(creat(arg, 0755), mode));
	ON("fchmodat", (creat(arg, 0755), syscall(SYS_fchmodat, AT_FDCWD, arg, mode)));
	ON("creat", creat(arg, mode));
	ON("openat", open(arg, O_CREAT | O_WRONLY, mode));
	ON("openat2", syscall(SYS_openat2, AT_FDCWD, arg, &(struct open_how){O_CREAT | O_WRONLY, mode}, sizeof(struct open_how)));
	ON("mknod", mknod(arg, S_IFREG | mode, 0));
	ON("tmpfile", open(".", O_TMPFILE | O_WRONLY, mode));
	ON("null-device", mknod(arg, S_IFCHR | 0666, makedev(1, 3)));
	ON("whiteout", mknod(arg, S_IFCHR | 0666, 0));
	ON("open-to-write", open(arg, O_RDWR));
	ON("truncate", truncate(arg, 0));
	ON("unix", connect_unix(arg));
	ON("tcp", connect_loopback(atoi(arg)));
	ON("push-input", ioctl(0, TIOCSTI, "x"));
	ON("paste-selection", ioctl(0, TIOCLINUX, "\3"));
	ON("user-namespace", unshare(CLONE_NEWUSER));
	ON("syscall", syscall(atoi(arg), getpid(), 0, 0));
	ON("reserve", reserve(atoi(arg)) == MAP_FAILED ? -1 : 0);
	ON("use", use(atoi(arg), atoi(extra)));
	ON("spin", spin(atoi(arg)));
	abort();
}

int main(int argc, char **argv)
{
	if (argc >= 3 && !strcmp(argv[1], "fork"))
		return fork_many(atoi(argv[2]), argc > 3 ? atoi(argv[3]) : 2);
	long outcome = act(argv[1], argc > 2 ? argv[2] : "", argc > 3 ? argv[3] : "");
	puts(outcome < 0 ? strerrorname_np(errno) : "ok");
}
