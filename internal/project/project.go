// Package project finds the git repository around a directory. It trusts nothing that a sandbox could have written there.
package project

import (
	"os"
	"path/filepath"
)

// Top returns the nearest directory, from dir upwards, that has a .git. Outside git, that is dir itself.
func Top(dir string) string {
	for top := dir; top != "/"; top = filepath.Dir(top) {
		if _, err := os.Lstat(top + "/.git"); err == nil {
			return top
		}
	}
	return dir
}
