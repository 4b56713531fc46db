package protocol

// VerbRenew follows a reply to [VerbFiles] that has FieldRenewIn, on the same connection. It prepares the box for another
// operation of the same executor, which must only read. The request and the reply have each FieldPath.
const VerbRenew Verb = "renew"

// FieldRenewIn is the directory that a renewed executor must enter anew. A loan without it cannot be renewed.
const FieldRenewIn Field = "renew-in"
