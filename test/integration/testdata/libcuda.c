// Stands in for NVIDIA's library: it makes the calls that the real cuInit is known to fail without.
// The fixture's nodes have the numbers of /dev/urandom, which answers a harmless ioctl.
#include <fcntl.h>
#include <linux/random.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int use(const char *node) {
	int count, fd = open(node, O_RDWR);
	return fd < 0 ? -1 : ioctl(fd, RNDGETENTCNT, &count);
}

static int name_thread(void) {
	char path[64];
	snprintf(path, sizeof path, "/proc/self/task/%d/comm", gettid());
	FILE *name = fopen(path, "wb");
	return name == NULL || fputs("cuda", name) < 0 ? -1 : fclose(name);
}

static int listen_for_peers(void) {
	struct sockaddr_un unnamed = {.sun_family = AF_UNIX};
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	return fd < 0 || bind(fd, (struct sockaddr *)&unnamed, sizeof unnamed.sun_family) < 0 ? -1 : listen(fd, 1);
}

// Returns the step that failed, or NULL.
const char *cuInit(void) {
	if (use("/dev/nvidiactl") < 0) return "nvidiactl";
	if (use("/dev/nvidia-uvm") < 0) return "nvidia-uvm";
	if (open("/sys/bus", O_RDONLY) < 0) return "sysfs";
	if (name_thread() < 0) return "comm";
	if (listen_for_peers() < 0) return "socket";
	if (mmap(NULL, 64UL << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) return "mmap";
	return NULL;
}

int cuDeviceExists(int minor) {
	char node[32];
	snprintf(node, sizeof node, "/dev/nvidia%d", minor);
	return use(node) == 0;
}
