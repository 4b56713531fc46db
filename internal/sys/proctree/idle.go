package proctree

/*
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>

// cpu_time returns a process's CPU time in nanoseconds, or -1 if it is gone. clock_getcpuclockid would
// make a second system call to get the same clock id.
static int64_t cpu_time(int pid)
{
	struct timespec used;
	if (clock_gettime((clockid_t)(~(unsigned)pid << 3 | 2), &used) != 0)
		return -1;
	return used.tv_sec * 1000000000LL + used.tv_nsec;
}

// host_memory returns the anonymous and shared memory of the whole host.
static int64_t host_memory(int meminfo)
{
	char text[2048] = {0};
	if (pread(meminfo, text, sizeof text - 1, 0) <= 0)
		return 0;
	char *anonymous = strstr(text, "\nAnonPages:"), *shared = strstr(text, "\nShmem:");
	if (!anonymous || !shared)
		return 0;
	return (atoll(strchr(anonymous, ':') + 1) + atoll(strchr(shared, ':') + 1)) * 1024;
}

static int64_t host_threads(void)
{
	struct sysinfo info;
	return sysinfo(&info) == 0 ? info.procs : 0;
}

static int64_t rise(int64_t *last, int64_t now)
{
	int64_t change = now - *last;
	*last = now;
	return change > 0 ? change : 0;
}

// await_activity reads the clocks after the first interval and every stride intervals after that.
// It reads them early if the host has gained more memory or threads than the tree has room for.
static int await_activity(int interrupt, int millis, int stride, const int *pids, const int64_t *times, int count,
			  int64_t memory_room, int64_t thread_room)
{
	struct pollfd interrupted = {.fd = interrupt, .events = POLLIN};
	int meminfo = stride > 1 && memory_room >= 0 ? open("/proc/meminfo", O_RDONLY | O_CLOEXEC) : -1;
	int64_t memory = 0, threads = 0, new_memory = 0, new_threads = 0;
	int ran = 0;
	for (int due = 1; !ran && poll(&interrupted, 1, millis) <= 0;) {
		if (meminfo >= 0 && (new_memory += rise(&memory, host_memory(meminfo))) > memory_room)
			due = 1;
		if (thread_room >= 0 && (new_threads += rise(&threads, host_threads())) > thread_room)
			due = 1;
		if (--due > 0)
			continue;
		due = stride;
		new_memory = new_threads = 0;
		for (int i = 0; i < count && !ran; i++)
			ran = cpu_time(pids[i]) != times[i];
	}
	if (meminfo >= 0)
		close(meminfo);
	return ran;
}
*/
import "C"

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// clocksPerSecond bounds the cost of waiting on many processes: reading one clock takes about 2 µs.
	clocksPerSecond = 500
	longestStride   = 250 * time.Millisecond
)

// Unlimited in a field of [Headroom] means that there is no such limit.
const Unlimited = -1

// Headroom is how much a tree can gain before it passes a limit.
type Headroom struct {
	Memory, Threads int64
	// Time is how long the tree must run, at least, to pass any other limit.
	Time time.Duration
}

// IdleWatch lets a sampler skip a tree that is asleep: a process that has used no CPU time
// has not allocated, forked or written. The wait is in C, since waking the Go runtime 50 times a second
// alone takes over 1% of a core.
type IdleWatch struct {
	pids  []C.int
	times []C.int64_t

	mutex sync.Mutex
	// interrupt is an eventfd. It is -1 once the watch is closed, or if no descriptor was left.
	interrupt int
	closed    bool
	waiters   sync.WaitGroup
}

// NewIdleWatch returns a watch that has no processes yet.
func NewIdleWatch() *IdleWatch {
	fd, _ := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	return &IdleWatch{interrupt: fd}
}

// Beneath calls the function [Beneath], and makes [IdleWatch.Await] watch the tree that it returns.
func (w *IdleWatch) Beneath(root int) Tree {
	// The clocks come first, so that a fork during the walk shows in them.
	before := make(map[C.int]C.int64_t, len(w.pids))
	for _, pid := range w.pids {
		before[pid] = C.cpu_time(pid)
	}
	tree := Beneath(root)
	w.pids, w.times = w.pids[:0], w.times[:0]
	for _, pid := range append([]int{root}, tree.Pids...) {
		used, known := before[C.int(pid)]
		if !known {
			used = -2 // no clock reads this, so a new process counts as having run
		}
		w.pids, w.times = append(w.pids, C.int(pid)), append(w.times, used)
	}
	return tree
}

// Await sleeps in steps of interval until a process has run since the last [IdleWatch.Beneath].
// It returns false if it was interrupted first.
func (w *IdleWatch) Await(interval time.Duration, room Headroom) bool {
	w.mutex.Lock()
	interrupt, closed := w.interrupt, w.closed
	if interrupt < 0 {
		w.mutex.Unlock()
		time.Sleep(interval) // without the eventfd, nothing could interrupt a longer wait
		return !closed
	}
	w.waiters.Add(1)
	w.mutex.Unlock()
	defer w.waiters.Done()
	return C.await_activity(C.int(interrupt), C.int(interval.Milliseconds()), C.int(stride(len(w.pids), interval, room)), &w.pids[0], &w.times[0], C.int(len(w.pids)),
		C.int64_t(room.Memory), C.int64_t(room.Threads)) != 0
}

// stride returns how many intervals pass between two readings of some processes' clocks.
func stride(processes int, interval time.Duration, room Headroom) int {
	affordable := 1 + min(time.Duration(processes)*time.Second/clocksPerSecond, longestStride)/interval
	return int(max(min(affordable, room.Time/interval), 1))
}

// ClearInterrupt undoes [IdleWatch.Interrupt].
func (w *IdleWatch) ClearInterrupt() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	_, _ = unix.Read(w.interrupt, make([]byte, 8))
}

// Interrupt ends the current [IdleWatch.Await], and later ones until it is cleared. Any goroutine may call it.
func (w *IdleWatch) Interrupt() {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	_, _ = unix.Write(w.interrupt, []byte{1, 0, 0, 0, 0, 0, 0, 0})
}

// Close ends the current [IdleWatch.Await] and every later one. It may be called on nil.
func (w *IdleWatch) Close() {
	if w == nil {
		return
	}
	w.mutex.Lock()
	fd := w.interrupt
	w.interrupt, w.closed = -1, true
	w.mutex.Unlock()
	_, _ = unix.Write(fd, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	w.waiters.Wait()
	unix.Close(fd)
}
