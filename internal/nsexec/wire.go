// Package nsexec makes system calls in another process, the executor. It has a single thread, so it can
// enter namespaces, and it runs from a sealed executable, so it can safely enter a container.
//
// Go builds a [Plan], which is a list of system calls, and sends it to an [Executor]. The executor stops at the
// first step that fails and reports the step's index and errno, from which Go makes the error message.
// An executor runs any number of plans in turn. The rules for building a plan are in rules.go.
package nsexec

// #cgo CFLAGS: -O1 -Wall -Wextra -fno-stack-protector -fno-lto -U_FORTIFY_SOURCE
// #include "executor.h"
import "C"

import "unsafe"

const (
	arenaBase = C.ARENA_BASE
	arenaEnd  = C.ARENA_END
	batchBase = C.BATCH_BASE
	batchMax  = C.BATCH_MAX

	// After [Control] come the slots for a plan's descriptors, and then the kept slots.
	firstFileSlot = C.FILE_SLOTS
	firstKeptSlot = firstFileSlot + slotSize*MaxFiles

	// MaxFiles is how many descriptors one plan can carry.
	MaxFiles = C.FILES_MAX

	opCheck     = C.OP_CHECK
	opSend      = C.OP_SEND
	opOpenIn    = C.OP_OPEN_IN
	opSupervise = C.OP_SUPERVISE
	opKillAll   = C.OP_KILL_ALL

	replyDone     = C.REPLY_DONE
	replyFailed   = C.REPLY_FAILED
	replyData     = C.REPLY_DATA
	replyStatus   = C.REPLY_STATUS
	replyDeadline = C.REPLY_DEADLINE
)

// Create says what [Plan.OpenIn] creates if the path is missing.
type Create int

// CreateDirectory and CreateFile also create missing parent directories.
const (
	CreateNothing   Create = C.CREATE_NOTHING
	CreateDirectory Create = C.CREATE_DIRECTORY
	CreateFile      Create = C.CREATE_FILE
)

type (
	wireStep   = C.struct_step
	wireBatch  = C.struct_batch
	wireReply  = C.struct_reply
	wireSignal = C.struct_signal_request
	u32        = C.uint32_t
	u64        = C.uint64_t
	i32        = C.int32_t
)

// machineCode returns the executor's section of this binary, and its entry point.
func machineCode() (code []byte, entry uintptr) {
	start := unsafe.Pointer(&C.__start_lockrun_executor)
	size := uintptr(unsafe.Pointer(&C.__stop_lockrun_executor)) - uintptr(start)
	return unsafe.Slice((*byte)(start), size), uintptr(C.executor_main)
}

// bytesOf returns the memory of a value that contains no Go pointer.
func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}
