package engine

// KeepGroups, as a user's only additional gid, leaves the process the groups that it has, mapped or not. It is no valid gid.
const KeepGroups = ^uint32(0)
