package snapshot

import "github.com/lockrun/lockrun/internal/sys/asowner"

// These have moved to package asowner.
var Remove, Size, SizeAlone = asowner.Remove, asowner.DiskUsage, asowner.DiskUsageWithoutLock
