// Package sigcatch delivers signals on a channel. os/signal does too, but starts two threads for it
// and makes a round trip to one of them for each signal. Avoiding that saves 9% of an OCI run and
// 4% of a single run (see docs/performance.md).
package sigcatch

/*
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <unistd.h>

static int pipe_end;
static pid_t owner;
static struct sigaction previous[NSIG];

static void relay(int number, siginfo_t *info, void *context)
{
	// A fault of this process's own stays the Go runtime's.
	int fault = number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL || number == SIGTRAP || number == SIGSYS;
	if (fault && info->si_code > 0) {
		previous[number].sa_sigaction(number, info, context);
		return;
	}
	int saved = errno;
	char byte = number;
	// A child has this handler too, until its execve. A full pipe drops the signal.
	if (getpid() == owner && write(pipe_end, &byte, 1) < 0)
		errno = saved;
}

static void relay_to(int fd)
{
	pipe_end = fd;
	owner = getpid();
}

static void catch_signals(unsigned long long numbers)
{
	struct sigaction action = {.sa_sigaction = relay, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART}, old;
	sigfillset(&action.sa_mask);
	sigset_t caught;
	sigemptyset(&caught);
	for (int number = 1; number <= 64; number++) {
		if (!(numbers >> (number - 1) & 1) || sigaction(number, NULL, &old) != 0 || old.sa_sigaction == relay)
			continue;
		previous[number] = old;
		sigaction(number, &action, NULL);
		sigaddset(&caught, number);
	}
	pthread_sigmask(SIG_UNBLOCK, &caught, NULL);
}

static void restore(int number)
{
	struct sigaction current;
	if (sigaction(number, NULL, &current) == 0 && current.sa_sigaction == relay)
		sigaction(number, &previous[number], NULL);
}
*/
import "C"

import (
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Last is the highest signal number.
const Last unix.Signal = 64

// Catch adds signals to those that the process's one channel gets, but for those that no program can
// catch. They must not be given to os/signal too.
func Catch(signals ...unix.Signal) (<-chan os.Signal, error) {
	caught, err := listen()
	if err != nil {
		return nil, fmt.Errorf("catch signals: %w", err)
	}
	var numbers C.ulonglong
	for _, signal := range signals {
		numbers |= 1 << (signal - 1)
	}
	C.catch_signals(numbers)
	return caught, nil
}

var listen = sync.OnceValues(func() (<-chan os.Signal, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, err
	}
	C.relay_to(C.int(ends[1]))
	caught := make(chan os.Signal, 16)
	go func() {
		pipe, number := os.NewFile(uintptr(ends[0]), "signals"), make([]byte, 1)
		for {
			if _, err := pipe.Read(number); err != nil {
				return
			}
			caught <- unix.Signal(number[0])
		}
	}()
	return caught, nil
})

// Restore gives a caught signal the effect that it had before.
func Restore(signal unix.Signal) { C.restore(C.int(signal)) }
