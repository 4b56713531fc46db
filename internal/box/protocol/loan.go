package protocol

// VerbRenew follows a reply to [VerbFiles] that has FieldRenewIn, on the same connection. It prepares the box for another
// operation of the same executor, which must only read. The request and the reply have each FieldPath.
const VerbRenew Verb = "renew"

// FieldRenewIn is the directory that a renewed executor must enter anew. A loan without it cannot be renewed.
const FieldRenewIn Field = "renew-in"

// VerbPrepareRename follows a reply to [VerbFiles], on the same connection. It has the descriptors of a source's directory and
// a target's, and their names in FieldPath. The keeper makes the source one that its overlay can rename, if it is able to.
const VerbPrepareRename Verb = "prepare-rename"
