package layer

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/longpath"
)

func (w *Writer) add(header *tar.Header, content io.Reader) error {
	if err := w.count(header.Name); err != nil || header.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	dir, name, err := split(header.Name)
	if err != nil {
		return err
	}
	if strings.Contains(dir, "/"+whiteoutPrefix) {
		return nil // AUFS kept its own records there
	}
	if strings.HasPrefix(name, whiteoutPrefix) {
		return w.addWhiteout(dir, name)
	}
	described, err := attributesInTar(header)
	switch {
	case err != nil:
		return err
	case name == "" && header.Typeflag == tar.TypeDir:
		return w.describeDirectory("", described)
	case name == "":
		return errors.New("the root must be a directory")
	case header.Typeflag == tar.TypeLink:
		return w.addLink(dir, name, header.Linkname)
	}
	if err := w.enter(dir); err != nil {
		return err
	}
	w.markWritten(name)
	switch header.Typeflag {
	case tar.TypeDir:
		return w.makeDirectory(name, described)
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		return w.makeFile(name, described, content)
	case tar.TypeSymlink:
		return w.makeSymlink(name, described, header.Linkname)
	case tar.TypeFifo:
		return w.makeFIFO(name, described)
	case tar.TypeChar, tar.TypeBlock:
		return w.skipDevice(name)
	}
	return fmt.Errorf("its type %q is unknown", header.Typeflag)
}

func (w *Writer) markWritten(name string) {
	if w.written == nil {
		return
	}
	for at := w.parent.path + "/" + name; at != "/" && !w.written[at]; at = path.Dir(at) {
		w.written[at] = true
	}
}

// replace makes a file in the parent, in place of whatever the top layer has of that name.
func (w *Writer) replace(name string, create func() error) error {
	err := create()
	if errors.Is(err, unix.EEXIST) {
		if err = w.remove(w.parent.path + "/" + name); err == nil {
			err = create()
		}
	}
	return err
}

// remove takes a path without links, as nodes have.
func (w *Writer) remove(path string) error { return longpath.Use(w.stack[0]+path, os.RemoveAll) }

func (w *Writer) makeDirectory(name string, described attributes) error {
	dir := w.parent.path + "/" + name
	var stat unix.Stat_t
	existed := unix.Fstatat(w.parentFD, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil
	if existed && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return w.describeDirectory(dir, described)
	}
	err := w.replace(name, func() error { return unix.Mkdirat(w.parentFD, name, 0o700) })
	if err == nil && existed { // what it replaces hid the layers below
		err = w.markOpaque(dir)
	}
	if err != nil {
		return err
	}
	return w.describeDirectory(dir, described)
}

func (w *Writer) describeDirectory(dir string, described attributes) error {
	fd, err := w.openDirectory(dir)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	w.unfinished[dir] = attributes{mode: described.mode, modified: described.modified, access: described.access, defaults: described.defaults}
	if err := w.setOwner(fd, ".", described); err != nil {
		return err
	}
	return w.setExtended(fd, described)
}

func (w *Writer) makeFile(name string, described attributes, content io.Reader) error {
	var fd int
	err := w.replace(name, func() (err error) {
		fd, err = unix.Openat(w.parentFD, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		return err
	})
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	// The order matters: writing and chown each clear capabilities and the setuid bit.
	if _, err := io.CopyBuffer(struct{ io.Writer }{file}, content, w.buffer); err != nil {
		return err
	}
	if err := w.setOwner(w.parentFD, name, described); err != nil {
		return err
	}
	if err := w.setExtended(fd, described); err != nil {
		return err
	}
	if err := w.setMode(fd, described); err != nil {
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	return described.setTime(w.parentFD, name)
}

func (w *Writer) makeSymlink(name string, described attributes, target string) error {
	if err := w.replace(name, func() error { return unix.Symlinkat(target, w.parentFD, name) }); err != nil {
		return err
	}
	if err := w.setOwner(w.parentFD, name, described); err != nil {
		return err
	}
	return described.setTime(w.parentFD, name)
}

func (w *Writer) makeFIFO(name string, described attributes) error {
	if err := w.replace(name, func() error { return unix.Mkfifoat(w.parentFD, name, 0o600) }); err != nil {
		return err
	}
	if err := w.setOwner(w.parentFD, name, described); err != nil {
		return err
	}
	fd, err := unix.Openat(w.parentFD, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := w.setMode(fd, described); err != nil {
		return err
	}
	return described.setTime(w.parentFD, name)
}

// skipDevice leaves nothing where a device would be.
func (w *Writer) skipDevice(name string) error {
	device := w.parent.path + "/" + name
	w.devices[device] = true
	if err := w.remove(device); err != nil {
		return err
	}
	return w.hideBelow(name)
}

func (w *Writer) addLink(dir, name, targetName string) error {
	target, err := w.linkTarget(targetName)
	if err != nil {
		return fmt.Errorf("its target %.300q: %w", targetName, err)
	}
	if err := w.enter(dir); err != nil {
		return err
	}
	w.markWritten(name)
	if !target.exists() {
		return w.skipDevice(name)
	}
	if target.path == w.parent.path+"/"+name {
		return nil
	}
	targetDir, err := w.openDirectory(path.Dir(target.path))
	if err != nil {
		return err
	}
	defer unix.Close(targetDir)
	return w.replace(name, func() error { return unix.Linkat(targetDir, path.Base(target.path), w.parentFD, name, 0) })
}

// linkTarget finds what a hard link names, and sees that the top layer has it. A skipped device does not exist.
func (w *Writer) linkTarget(entry string) (target node, err error) {
	dir, name, err := split(entry)
	if err == nil {
		err = w.enter(dir)
	}
	if err == nil {
		target, err = w.parent.child(name)
	}
	switch {
	case err != nil:
		return target, err
	case target.is(unix.S_IFDIR):
		return target, unix.EISDIR
	case !target.exists() && !w.devices[target.path]:
		return target, unix.ENOENT
	case !target.exists() || w.inTop(target):
		return target, nil
	}
	return target, longpath.Use(target.onDisk(), func(path string) error { return w.copyUp(name, target, path) })
}

// copyUp does what overlayfs does before it links to a lower file, which other images share.
func (w *Writer) copyUp(name string, lower node, onDisk string) error {
	described, err := attributesOnDisk(onDisk)
	if err != nil {
		return err
	}
	if lower.is(unix.S_IFIFO) {
		return w.makeFIFO(name, described)
	}
	if lower.is(unix.S_IFLNK) {
		target, err := os.Readlink(onDisk)
		if err != nil {
			return err
		}
		return w.makeSymlink(name, described, target)
	}
	if err := w.spend(lower.stat.Size); err != nil {
		return err
	}
	content, err := os.Open(onDisk)
	if err != nil {
		return err
	}
	defer content.Close()
	return w.makeFile(name, described, content)
}
