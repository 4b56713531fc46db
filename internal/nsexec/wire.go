// Package nsexec runs system calls in another process: one that has a single thread, so that it can
// enter namespaces, and that runs from a sealed executable, so that it can enter a container.
//
// Go writes a [Plan] and hands it to an [Executor], which stops at the first step that fails and
// reports (step, errno) for Go to word. An executor takes any number of plans in turn.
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

	// The cells after [Control]: first those for a plan's descriptors, then those that steps keep.
	firstFileSlot Slot = C.FILE_SLOTS
	firstKeptSlot Slot = firstFileSlot + 4*MaxFiles

	// MaxFiles is how many descriptors one plan can carry.
	MaxFiles = C.FILES_MAX

	opCheck     = C.OP_CHECK
	opSend      = C.OP_SEND
	opOpenIn    = C.OP_OPEN_IN
	opSupervise = C.OP_SUPERVISE
	opSweep     = C.OP_SWEEP

	replyDone     = C.REPLY_DONE
	replyFailed   = C.REPLY_FAILED
	replyData     = C.REPLY_DATA
	replyStatus   = C.REPLY_STATUS
	replyDeadline = C.REPLY_DEADLINE
)

// Create says what [Plan.OpenIn] makes of a missing path.
type Create int

// Missing parents are made too, unless nothing is.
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
	i32        = C.int32_t
)

// machineCode returns the executor's section of this binary, and its entry point.
func machineCode() (code []byte, entry uintptr) {
	start := unsafe.Pointer(&C.__start_lockrun_executor)
	size := uintptr(unsafe.Pointer(&C.__stop_lockrun_executor)) - uintptr(start)
	return unsafe.Slice((*byte)(start), size), uintptr(C.executor_main)
}

// bytesOf views a value that holds no Go pointer as memory.
func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}
