// Package protocol defines the messages between a box's keeper and its callers, and the socket that carries them.
//
// Start reading at the verbs in this file. A connection carries one request. The keeper may send [VerbNotice] at
// any time, and ends with [VerbOK] or [VerbError].
//
// A keeper outlives an upgrade of lockrun, so the two ends may be of different releases. A name or a meaning
// must therefore never change, and a reader ignores the fields that it does not know.
package protocol

// Verb is the kind of a message.
type Verb string

// Requests, with which a caller opens a connection.
const (
	// VerbExec runs a [Command] for as long as the caller stays connected. The keeper sends VerbWatch if the
	// command asks for that, then VerbStarted, any number of VerbStopped, and VerbEnded. A command that
	// cannot be run gets no VerbStarted.
	VerbExec Verb = "exec"
	// VerbScript is VerbExec for a script in the persistent shell.
	VerbScript Verb = "sh"
	// VerbDetach starts a [Command] as a job. The reply has FieldJob, or FieldStatus if it could not be run.
	VerbDetach Verb = "detach"
	// VerbJob acts on the job FieldJob, as FieldKill, FieldSignal, FieldCloseInput or FieldWait says. If the job is
	// running, the reply has FieldPaused and FieldLogError, and passes an eventfd that becomes readable when the
	// job ends. With FieldInput it also passes the job's input, unless that is closed.
	VerbJob Verb = "job"
	// VerbResize gives the terminal of the job FieldJob FieldColumns and FieldRows.
	VerbResize Verb = "resize"

	// VerbFiles borrows an executor to work on each FieldPath as FieldUser, until the caller hangs up. The reply
	// passes the executor's socket, and has each FieldPath, FieldRoom and FieldTemporary.
	VerbFiles Verb = "files"
	// VerbRoom measures the free private space exactly. The reply has FieldRoom and FieldCountsUnnamed.
	VerbRoom Verb = "room"

	// VerbPublish publishes FieldPort. The reply has FieldAddress.
	VerbPublish Verb = "port"
	// VerbUnpublish closes FieldPort.
	VerbUnpublish Verb = "close-port"
	// VerbAllow replaces the allowed hosts with those in FieldHost.
	VerbAllow Verb = "allow"
	// VerbSecrets gets the box's secrets in FieldSecret, for the keeper that is to replace this one or to keep a fork.
	// It is also the first message to a new keeper whose box has secrets, and then carries them.
	VerbSecrets Verb = "secrets"

	// VerbStatus gets a [Status] in FieldStatus. It does not count as activity.
	VerbStatus Verb = "status"
	// VerbPause freezes the box until VerbResume.
	VerbPause  Verb = "pause"
	VerbResume Verb = "resume"
	// VerbHold freezes the box until the caller hangs up. New commands wait meanwhile.
	VerbHold Verb = "hold"
	// VerbKeepRunning cancels an earlier FieldTemporary. It fails if the box is stopped or paused.
	VerbKeepRunning Verb = "stay"
	// VerbStop stops the box. The keeper exits too, unless it must stay to enforce a --ttl. With VerbQuit
	// it always exits. Both take FieldBy.
	VerbStop Verb = "stop"
	VerbQuit Verb = "quit"
)

// What a caller may send while its command runs.
const (
	// VerbSignal sends FieldSignal to the command's process group. Any signal ends a script.
	VerbSignal Verb = "signal"
	// VerbSuspend stops all of the command's processes, and VerbContinue continues those that it stopped.
	VerbSuspend  Verb = "suspend"
	VerbContinue Verb = "continue"
	// VerbDiscard passes the outputs that are still open after the command's end, for the keeper to drain.
	VerbDiscard Verb = "discard"
)

// Replies.
const (
	VerbOK Verb = "ok"
	// VerbError carries an [Error].
	VerbError Verb = "error"
	// VerbNotice carries the message of an event, for the user.
	VerbNotice Verb = "say"
	// VerbWatch passes the output pipes before the command starts, so that the caller can watch the order
	// of the writes. The caller answers with VerbOK.
	VerbWatch Verb = "watch"
	// VerbStarted passes the caller's ends of the command's streams, and has the box's FieldMaxOutput.
	VerbStarted Verb = "started"
	// VerbStopped says that FieldSignal has stopped the command.
	VerbStopped Verb = "stopped"
	// VerbEnded has the exit status in FieldStatus, and FieldResult if the command asks for that.
	// After FieldWait it has the job's record in FieldJob instead.
	VerbEnded Verb = "ended"
)

// Field is the name of one of a message's values.
type Field string

// The fields that the verbs above name. Those of a [Command] or an [Error] are with their types.
const (
	FieldAddress Field = "address"
	// FieldAllOwners asks that a lent executor may read and give away the files of all the box's users.
	FieldAllOwners Field = "all-owners"
	// FieldBy is the verb of lockrun box that killed commands are to name as the cause.
	FieldBy         Field = "by"
	FieldCloseInput Field = "close"
	FieldColumns    Field = "columns"
	// FieldCountsUnnamed is set if FieldRoom allows for a file that an executor is writing and has not yet named.
	FieldCountsUnnamed Field = "finds-unnamed"
	FieldHost          Field = "host"
	FieldInput         Field = "input"
	FieldJob           Field = "job"
	FieldKill          Field = "kill"
	FieldLogError      Field = "log-error"
	FieldMaxOutput     Field = "max-output"
	FieldPath          Field = "path"
	FieldPaused        Field = "paused"
	FieldPort          Field = "port"
	FieldResult        Field = "result"
	// FieldRoom is how many more bytes can be written.
	FieldRoom Field = "room"
	FieldRows Field = "rows"
	// FieldSecret is NAME=VALUE.
	FieldSecret Field = "secret"
	FieldSignal Field = "signal"
	FieldStatus Field = "status"
	// FieldTemporary is set if the box was started only for work on its files, and stops once nothing uses it.
	FieldTemporary Field = "brief"
	FieldUser      Field = "user"
	FieldWait      Field = "wait"
)
