// Package datadir says where lockrun keeps its data.
package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Cache returns the directory for what lockrun can make again, or "" if the caller has none.
// The directory may not exist yet.
func Cache() string { return locate("cache", "XDG_CACHE_HOME", ".cache", "/var/cache/lockrun") }

// Data returns the directory for images, boxes and kept changes, or "" if the caller has none.
// The directory may not exist yet.
func Data() string { return locate("data", "XDG_DATA_HOME", ".local/share", "/var/lib/lockrun") }

// Make returns a directory in [Data], and makes both if need be. Only the caller can enter them:
// they hold setuid files from images, and the sockets of boxes.
func Make(name string) (string, error) {
	data := Data()
	if data == "" {
		return "", errors.New("there is no place for lockrun's data: set LOCKRUN_HOME, or HOME")
	}
	dir := filepath.Join(data, name)
	var stat unix.Stat_t
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = unix.Stat(data, &stat)
	}
	switch {
	case err != nil:
	case int(stat.Uid) != os.Geteuid():
		err = errors.New("it belongs to another user")
	case stat.Mode&0o077 != 0:
		err = unix.Chmod(data, 0o700)
	}
	if err != nil {
		return "", fmt.Errorf("the data directory %s (set LOCKRUN_HOME to move it): %w", data, textfile.Plain(err))
	}
	return dir, nil
}

func locate(name, variable, inHome, roots string) string {
	if home := os.Getenv("LOCKRUN_HOME"); home != "" {
		dir, _ := filepath.Abs(filepath.Join(home, name))
		return dir
	}
	if base := os.Getenv(variable); filepath.IsAbs(base) && !belongsToAnother(base) {
		return filepath.Join(base, "lockrun")
	}
	// sudo can leave HOME at the user's, where root must not make files.
	if home := os.Getenv("HOME"); filepath.IsAbs(home) && home != "/" && !belongsToAnother(home) {
		return filepath.Join(home, inHome, "lockrun")
	}
	if os.Geteuid() == 0 {
		return roots
	}
	return ""
}

func belongsToAnother(path string) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && int(stat.Uid) != os.Geteuid()
}
