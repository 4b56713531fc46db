package files

import (
	"archive/tar"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/acl"
)

// acls are a file's access and default ACLs, with the ids that the executor sees.
type acls struct{ access, defaults acl.List }

func aclsInTar(entry *tar.Header) acls {
	return acls{acl.InTar(entry.PAXRecords, acl.Access), acl.InTar(entry.PAXRecords, acl.Default)}
}

// addTo puts the ACLs in a tar header. It also narrows the mode, for any tool that unpacks it without its ACLs.
func (a acls) addTo(entry *tar.Header) {
	entry.Mode = int64(a.access.Narrow(uint32(entry.Mode)))
	if a.access != nil {
		fstree.Xattrs{acl.Access: string(a.access)}.AddToTar(entry)
	}
	if a.defaults != nil {
		fstree.Xattrs{acl.Default: string(a.defaults)}.AddToTar(entry)
	}
}

// readACLs fills in the ACLs of the file that was opened at a path.
func (f *FS) readACLs(at any, path string, flags lookupFlags, file *openFile) (err error) {
	if file.err != nil || file.IsSymlink() {
		return nil
	}
	if file.access, err = f.readACL(at, path, flags, file, acl.Access); err == nil && file.IsDir() {
		file.defaults, err = f.readACL(at, path, flags, file, acl.Default)
	}
	return err
}

// readACL first checks for an ACL in this process, which takes no round trip. Only the executor sees the ids as the
// box does, so it then reads those. If it cannot open the file, the ACL is returned without ids.
func (f *FS) readACL(at any, path string, flags lookupFlags, file *openFile, attribute string) (acl.List, error) {
	outside, err := fstree.ReadACL(int(file.file.Fd()), "", attribute)
	if err != nil {
		return nil, errorAt(path, err)
	}
	if outside == nil || !file.IsRegular() && !file.IsDir() {
		return outside.WithoutIDs(), nil
	}
	openFlags := unix.O_NONBLOCK | unix.O_NOCTTY
	if flags&followLink == 0 {
		openFlags |= unix.O_NOFOLLOW
	}
	inside := make(acl.List, len(outside))
	fd, value := f.plan.NewSlot(), f.plan.Bytes(inside)
	f.plan.Call(unix.SYS_OPENAT2, at, path, f.how(openFlags, 0), howSize).TolerateAll().Into(fd)
	f.callIgnoringError(unix.SYS_FGETXATTR, fd, attribute, value, len(inside))
	f.callIgnoringError(unix.SYS_CLOSE, fd)
	f.plan.Fetch(value, len(inside), func(data []byte) { copy(inside, data) })
	err = f.run()
	return outside.WithoutIDs().WithIDsOf(inside), err
}

// setACLs must follow a chmod to the narrowed mode, which stays if the ACLs cannot be set.
func (f *FS) setACLs(fd any, a acls) {
	set := func(attribute string, list acl.List) {
		f.callIgnoringError(unix.SYS_FSETXATTR, fd, attribute, f.plan.Bytes(list), len(list), 0)
		f.bytes += len(list)
	}
	f.unlessFailed(func() {
		if a.access != nil {
			set(acl.Access, a.access.Plain()) // in place of an inherited one
			set(acl.Access, a.access)
		}
		if a.defaults != nil {
			set(acl.Default, a.defaults.Plain())
			set(acl.Default, a.defaults)
		}
	})
}
