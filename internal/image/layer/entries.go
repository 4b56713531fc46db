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

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/longpath"
)

func (w *Writer) add(header *tar.Header, content io.Reader) error {
	if err := w.budget.Spend(header.Name); err != nil || header.Typeflag == tar.TypeXGlobalHeader {
		return err
	}
	dir, name, err := split(header.Name)
	if err != nil {
		return err
	}
	if strings.Contains(dir, "/"+fstree.TarWhiteoutPrefix) {
		return nil // AUFS kept its own records there
	}
	if strings.HasPrefix(name, fstree.TarWhiteoutPrefix) {
		return w.addWhiteout(dir, name)
	}
	attrs, err := attributesInTar(header)
	switch {
	case err != nil:
		return err
	case name == "" && header.Typeflag == tar.TypeDir:
		return w.setDirectoryAttributes("", attrs)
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
		return w.makeDirectory(name, attrs)
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		return w.makeFile(name, attrs, content)
	case tar.TypeSymlink:
		return w.makeSymlink(name, attrs, header.Linkname)
	case tar.TypeFifo:
		return w.makeFIFO(name, attrs)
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

// remove removes a file or tree of the top layer. The path must have no links in it.
func (w *Writer) remove(path string) error { return longpath.Use(w.stack[0]+path, fstree.Remove) }

func (w *Writer) makeDirectory(name string, attrs attributes) error {
	dir := w.parent.path + "/" + name
	old, _ := fstree.Lstat(w.parentFD, name) // after an error, making the directory fails too
	if old.IsDir() {
		return w.setDirectoryAttributes(dir, attrs)
	}
	err := w.replace(name, func() error { return unix.Mkdirat(w.parentFD, name, 0o700) })
	if err == nil && old.Exists() { // what it replaces hid the layers below
		err = w.markOpaque(w.parentFD, name)
	}
	if err != nil {
		return err
	}
	return w.setDirectoryAttributes(dir, attrs)
}

func (w *Writer) setDirectoryAttributes(dir string, attrs attributes) error {
	fd, err := w.openDirectory(dir)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	w.unfinished[dir] = attributes{mode: attrs.mode, modified: attrs.modified, access: attrs.access, defaults: attrs.defaults}
	if err := w.setOwner(fd, ".", attrs); err != nil {
		return err
	}
	return w.setExtended(fd, attrs)
}

func (w *Writer) makeFile(name string, attrs attributes, content io.Reader) error {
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
	if err := w.setOwner(w.parentFD, name, attrs); err != nil {
		return err
	}
	if err := w.setExtended(fd, attrs); err != nil {
		return err
	}
	if err := w.setMode(fd, attrs); err != nil {
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	return attrs.setTime(w.parentFD, name)
}

func (w *Writer) makeSymlink(name string, attrs attributes, target string) error {
	if err := w.replace(name, func() error { return unix.Symlinkat(target, w.parentFD, name) }); err != nil {
		return err
	}
	if err := w.setOwner(w.parentFD, name, attrs); err != nil {
		return err
	}
	return attrs.setTime(w.parentFD, name)
}

func (w *Writer) makeFIFO(name string, attrs attributes) error {
	if err := w.replace(name, func() error { return unix.Mkfifoat(w.parentFD, name, 0o600) }); err != nil {
		return err
	}
	if err := w.setOwner(w.parentFD, name, attrs); err != nil {
		return err
	}
	fd, err := unix.Openat(w.parentFD, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := w.setMode(fd, attrs); err != nil {
		return err
	}
	return attrs.setTime(w.parentFD, name)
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
	if !target.Exists() {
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

// linkTarget finds what a hard link names, and copies it to the top layer if need be. A skipped device does not exist.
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
	case target.IsDir():
		return target, unix.EISDIR
	case !target.Exists() && !w.devices[target.path]:
		return target, unix.ENOENT
	case !target.Exists() || w.inTop(target):
		return target, nil
	}
	return target, longpath.Use(target.onDisk(), func(path string) error { return w.copyUp(name, target, path) })
}

// copyUp does what overlayfs does before it links to a lower file, which other images share.
func (w *Writer) copyUp(name string, lower node, onDisk string) error {
	attrs, err := attributesOnDisk(onDisk)
	if err != nil {
		return err
	}
	if lower.Type() == unix.S_IFIFO {
		return w.makeFIFO(name, attrs)
	}
	if lower.IsSymlink() {
		return w.makeSymlink(name, attrs, string(lower.Target))
	}
	if err := w.spend(lower.Size); err != nil {
		return err
	}
	content, err := os.Open(onDisk)
	if err != nil {
		return err
	}
	defer content.Close()
	return w.makeFile(name, attrs, content)
}
