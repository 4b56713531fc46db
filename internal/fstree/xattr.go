package fstree

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree/acl"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// CapabilityXattr holds a program's file capabilities.
const CapabilityXattr = "security.capability"

// Xattrs are a file's extended attributes, by name.
type Xattrs map[string]string

// XattrFilter chooses the attributes that count for one purpose.
type XattrFilter func(name string) bool

// AllXattrs is for an exact copy, such as a snapshot.
func AllXattrs(string) bool { return true }

// ACLXattrs chooses the access ACL and the default ACL.
func ACLXattrs(name string) bool { return name == acl.Access || name == acl.Default }

// PortableXattrs chooses what an image's layer carries. It leaves out the attributes that would instruct
// overlayfs or the host's security modules, and names with "=", which a tar cannot hold.
func PortableXattrs(name string) bool {
	return name == CapabilityXattr || ACLXattrs(name) ||
		strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, overlayXattrPrefix) && !strings.Contains(name, "=")
}

// XattrsKeptOnEdit chooses what a host's file keeps when a sandbox's version replaces it, apart from its ACL.
// Capabilities are left out, since they were granted to the old content.
func XattrsKeptOnEdit(name string) bool {
	return strings.HasPrefix(name, "user.") || name == "security.selinux"
}

// IsSecurityLabel reports whether an attribute belongs to a security module, which may refuse to have it copied.
func IsSecurityLabel(name string) bool {
	return strings.HasPrefix(name, "security.") && name != CapabilityXattr
}

// xattrFile reaches a file by a path, since before Linux 6.13 no call for attributes takes a directory
// and a name, or an O_PATH descriptor.
type xattrFile struct {
	path string
	list func(path string, into []byte) (int, error)
	get  func(path, name string, into []byte) (int, error)
	set  func(path, name string, value []byte, flags int) error
}

func xattrFileAt(dir int, name string) xattrFile {
	if name == "" { // the only link to follow is the one in /proc
		return xattrFile{procfd.Path(dir), unix.Listxattr, unix.Getxattr, unix.Setxattr}
	}
	if dir != unix.AT_FDCWD {
		name = procfd.Path(dir) + "/" + name
	}
	return xattrFile{name, unix.Llistxattr, unix.Lgetxattr, unix.Lsetxattr}
}

// ReadXattrs returns the wanted attributes of the file that [Lstat] would describe. If one cannot be read,
// it returns the others with the error.
func ReadXattrs(dir int, name string, wanted XattrFilter) (found Xattrs, err error) {
	if name == "" { // most files have none, and this finds out without a path lookup
		if size, err := unix.Flistxattr(dir, nil); err == nil && size == 0 {
			return nil, nil
		}
	}
	file := xattrFileAt(dir, name)
	names, err := readSized(func(into []byte) (int, error) { return file.list(file.path, into) })
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	for name := range strings.SplitSeq(names, "\x00") {
		if name == "" || !wanted(name) {
			continue
		}
		switch value, getErr := readSized(func(into []byte) (int, error) { return file.get(file.path, name, into) }); {
		case errors.Is(getErr, unix.ENODATA): // it was removed meanwhile
		case getErr != nil:
			err = xattrError(name, getErr)
		case found == nil:
			found = Xattrs{name: value}
		default:
			found[name] = value
		}
	}
	return found, err
}

// ReadACL returns the attribute [acl.Access] or [acl.Default] of the file that [Lstat] would describe, or nil.
// Unlike [ReadXattrs], it works on a file that has more attributes than the kernel can list.
func ReadACL(dir int, name, xattr string) (acl.List, error) {
	file := xattrFileAt(dir, name)
	value, err := readSized(func(into []byte) (int, error) { return file.get(file.path, xattr, into) })
	if value != "" {
		return acl.List(value), nil
	} else if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) {
		err = nil
	}
	return nil, err
}

// readSized asks for the size first, since the kernel allocates as much as it is offered.
func readSized(read func(into []byte) (int, error)) (string, error) {
	const kernelLimit = 64 << 10
	size, err := read(nil)
	if err != nil || size == 0 {
		return "", err
	}
	buffer := make([]byte, size)
	if size, err = read(buffer); errors.Is(err, unix.ERANGE) { // it grew meanwhile
		buffer = make([]byte, kernelLimit)
		size, err = read(buffer)
	}
	if err != nil {
		return "", err
	}
	return string(buffer[:size]), nil
}

// Xattrs is [ReadXattrs] in this directory. It heeds [Options.UnlockFiles].
func (d *Dir) Xattrs(name string, wanted XattrFilter) (Xattrs, error) {
	found, err := ReadXattrs(d.fd, name, wanted)
	if !errors.Is(err, unix.EACCES) || !d.tree.UnlockFiles || name == "" {
		return found, err
	}
	pinned, err := d.Pin(name)
	if err != nil {
		return found, err
	}
	defer unix.Close(pinned)
	err = d.read(pinned, func() (err error) {
		found, err = ReadXattrs(pinned, "", wanted)
		return err
	})
	return found, err
}

// Set gives the attributes to the file that [Lstat] would describe. A failure is an error unless tolerate, which
// may be nil, accepts it. ACLs are set last, since they change the mode, which may then forbid setting the others.
func (x Xattrs) Set(dir int, name string, tolerate func(name string, err error) bool) error {
	if len(x) == 0 {
		return nil
	}
	file, names := xattrFileAt(dir, name), slices.Sorted(maps.Keys(x))
	for _, setACLs := range []bool{false, true} {
		for _, name := range names {
			if strings.HasPrefix(name, "system.") != setACLs {
				continue
			}
			if err := file.set(file.path, name, []byte(x[name]), 0); err != nil && (tolerate == nil || !tolerate(name, err)) {
				return xattrError(name, err)
			}
		}
	}
	return nil
}

// RemoveACLs removes the ACLs that a new directory has inherited, which would pass on to everything made in it.
func (d *Dir) RemoveACLs() error {
	inherited, err := d.Xattrs("", ACLXattrs)
	for name := range inherited {
		err = errors.Join(err, unix.Removexattr(procfd.Path(d.fd), name))
	}
	return err
}

func xattrError(name string, err error) error { return fmt.Errorf("attribute %.100q: %w", name, err) }
