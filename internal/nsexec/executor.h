// The wire format between Go and the executor. Go sees it through cgo, so it is defined once.
#ifndef LOCKRUN_EXECUTOR_H
#define LOCKRUN_EXECUTOR_H

#include <stdint.h>

// The executor's memory is at a fixed address, so Go can write pointers into a plan.
enum {
	ARENA_BASE = 0x10000000,
	SLOTS_SIZE = 0x10000, // 32-bit slots that outlive a batch; the first is the control socket
	FILE_SLOTS = ARENA_BASE + 4,
	BATCH_BASE = ARENA_BASE + SLOTS_SIZE,
	BATCH_MAX = 0x1000000,
	ARENA_END = BATCH_BASE + BATCH_MAX,
	FILES_MAX = 250,
	PATH_LIMIT = 4096,
};

// An operation is a system call number or one of these.
enum {
	OP_CHECK = -1,     // (value, mask, want, errno): value, or errno unless value & mask == want
	OP_SEND = -2,      // (address, size, fd or -1): send data and a descriptor to Go
	OP_OPEN_IN = -3,   // (root, path, create, flags): O_PATH descriptor for a path inside root
	OP_SUPERVISE = -4, // (pid, signalfd, timerfd): be the command's init until it ends
	OP_KILL_ALL = -5,  // (fd of this task's children file): kill and reap every descendant
};

enum { CREATE_NOTHING, CREATE_DIRECTORY, CREATE_FILE };

struct step {
	int32_t op;
	uint32_t slot_args;    // bit n set: args[n] is the address of a slot to read
	uint32_t result;       // address of the slot for the result or -errno, or 0
	uint32_t child_socket; // for a fork: address of the slot with the child's control socket
	uint32_t skip_if_ok;   // how many steps to jump over; plans only ever run forwards
	uint32_t skip_if_tolerated;
	uint64_t tolerated[2]; // bit n set: errno n does not stop the batch
	int32_t args[6];       // every address in the arena fits
};

// A batch is a plan as it is sent: this header, then size bytes: data first, the steps last.
struct batch {
	uint32_t size;
	uint32_t steps;
	uint32_t files; // descriptors attached to the header, for the slots from FILE_SLOTS on
};

enum { REPLY_DONE, REPLY_FAILED, REPLY_DATA, REPLY_STATUS, REPLY_DEADLINE };

struct reply {
	uint32_t kind;
	uint32_t step;
	uint32_t value; // errno, the size of the data that follows, or a wait status
};

// What Go may ask of a supervising executor: kill(pid, signal).
struct signal_request {
	int32_t pid;
	int32_t signal;
};

void executor_main(void);
extern const char __start_lockrun_executor[], __stop_lockrun_executor[];

#endif
