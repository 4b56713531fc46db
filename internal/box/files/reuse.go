package files

import "golang.org/x/sys/unix"

// Chdir makes relative paths start at the directory that now has this path. It fails if the executor is gone.
func (f *FS) Chdir(dir string) error {
	f.openDir(f.dir, unix.AT_FDCWD, dir, unix.O_PATH, 0)
	f.call(unix.SYS_FCHDIR, f.dir)
	return f.run()
}
