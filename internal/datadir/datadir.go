// Package datadir says where lockrun keeps its data.
package datadir

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Cache returns the directory for what lockrun can make again, or "" if the caller has none.
// The directory may not exist yet.
func Cache() string {
	if home := os.Getenv("LOCKRUN_HOME"); home != "" {
		dir, _ := filepath.Abs(filepath.Join(home, "cache"))
		return dir
	}
	if base := os.Getenv("XDG_CACHE_HOME"); filepath.IsAbs(base) && !belongsToAnother(base) {
		return filepath.Join(base, "lockrun")
	}
	// sudo can leave HOME at the user's, where root must not make files.
	if home := os.Getenv("HOME"); filepath.IsAbs(home) && home != "/" && !belongsToAnother(home) {
		return filepath.Join(home, ".cache", "lockrun")
	}
	if os.Geteuid() == 0 {
		return "/var/cache/lockrun"
	}
	return ""
}

func belongsToAnother(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && int(stat.Uid) != os.Geteuid()
}
