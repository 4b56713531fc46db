// Makes one system call that busybox cannot, and prints its result or the name of its error.
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static long number(const char *text) { return text ? strtol(text, NULL, 0) : 0; }

static long call32(long call)
{
#ifdef __x86_64__
	int result;
	__asm__ volatile("int $0x80" : "=a"(result) : "a"(call), "b"(0), "c"(0), "d"(0) : "r8", "r9", "r10", "r11", "memory");
	errno = -result;
	return result;
#else
	errno = ENOTSUP;
	return -1;
#endif
}

static long tcp(int listens, long port)
{
	struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
	return (listens ? bind : connect)(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof address);
}

static long fast_open(long port)
{
	struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
	return sendto(socket(AF_INET, SOCK_STREAM, 0), "x", 1, MSG_FASTOPEN, (struct sockaddr *)&address, sizeof address);
}

// A path that starts with @ is an abstract name.
static struct sockaddr_un local_address(const char *path)
{
	struct sockaddr_un address = {AF_UNIX};
	strncpy(address.sun_path, path, sizeof address.sun_path - 1);
	if (path[0] == '@')
		address.sun_path[0] = 0;
	return address;
}

// Leaves a child that listens.
static long listen_local(const char *path)
{
	struct sockaddr_un address = local_address(path);
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	if (bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, 16) < 0)
		return -1;
	if (!fork()) {
		close(1);
		close(2);
		pause();
	}
	return 0;
}

static long local(const char *path, const char *datagram)
{
	struct sockaddr_un address = local_address(path);
	int fd = socket(AF_UNIX, datagram ? SOCK_DGRAM : SOCK_STREAM, 0);
	if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
		return -1;
	return datagram && write(fd, datagram, strlen(datagram)) < 0 ? -1 : 0;
}

static long probe(const char *verb, char **args)
{
	int mode;
	if (!strcmp(verb, "call"))
		return syscall(number(args[0]), number(args[1]), 0, 0, 0, 0);
	if (!strcmp(verb, "call32"))
		return call32(number(args[0]));
	if (!strcmp(verb, "bind") || !strcmp(verb, "connect"))
		return tcp(verb[0] == 'b', number(args[0]));
	if (!strcmp(verb, "multipath"))
		return socket(AF_INET, SOCK_STREAM, IPPROTO_MPTCP) < 0 ? -1 : 0;
	if (!strcmp(verb, "fastopen"))
		return fast_open(number(args[0]));
	if (!strcmp(verb, "unix"))
		return local(args[0], args[1]);
	if (!strcmp(verb, "listen"))
		return listen_local(args[0]);
	if (!strcmp(verb, "type"))
		return ioctl(0, TIOCSTI, "x");
	if (!strcmp(verb, "mempolicy"))
		return syscall(SYS_get_mempolicy, &mode, 0, 0, 0, 0) < 0 ? -1 : mode;
	if (!strcmp(verb, "keyring"))
		return syscall(SYS_keyctl, 0, -3, 0); // the id of the session's keyring
	if (!strcmp(verb, "keylabel")) { // prints the SELinux label of the session's keyring instead
		char label[256] = "";
		syscall(SYS_keyctl, 17, -3, label, sizeof(label) - 1);
		exit(puts(label) < 0);
	}
	if (!strcmp(verb, "hog"))
		for (;;)
			*(volatile char *)sbrk(4096) = 1;
	abort();
}

int main(int argc, char **argv)
{
	long result = probe(argv[1], argv + 2);
	if (result < 0)
		puts(strerrorname_np(errno));
	else
		printf("%ld\n", result);
}
