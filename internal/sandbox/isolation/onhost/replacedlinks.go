package onhost

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// maxWriteBack bounds the copying, which no limit of the sandbox covers. A sparse file could be of any size.
const maxWriteBack = 64 << 20

// checkShareLinks deals with each writable share whose link the command has removed or replaced. Many
// programs save a file by renaming a new one over it, so such a file is copied to the share. In any other
// case the user is told that the share is unchanged. A box gets the link back.
func (h *sandbox) checkShareLinks(events event.Sink) {
	h.linksMutex.Lock()
	defer h.linksMutex.Unlock()
	for _, link := range h.links {
		if link.share == "" {
			continue
		}
		if target, _ := os.Readlink(filepath.Join(link.dir, link.name)); target == link.target {
			continue
		}
		err := errNotCopied
		if h.IsSharedWritable(link.share) {
			err = link.writeBack()
		}
		if errors.Is(err, errNotCopied) {
			events.Emit(event.ShareLinkReplaced{Share: link.share})
		} else if err != nil {
			events.Emit(event.Failure{Err: fmt.Errorf("copy the command's new version to %s: %w", link.share, textfile.Plain(err))})
		}
		if h.IsBox {
			if err := link.place(events); err != nil {
				events.Emit(event.Failure{Err: err})
			}
		}
	}
}

var errNotCopied = errors.New("the share was left as it is")

// writeBack moves the content of the file that has taken a link's place into the shared file.
func (link shareLink) writeBack() error {
	saved, size := openOwnFile(filepath.Join(link.dir, link.name), unix.O_RDONLY, unix.S_IRUSR)
	if saved == nil {
		return errNotCopied
	}
	defer saved.Close()
	if size > maxWriteBack {
		return errNotCopied
	}
	share, _ := openOwnFile(link.share, unix.O_WRONLY, unix.S_IWUSR)
	if share == nil {
		return errNotCopied
	}
	_, err := io.CopyN(share, saved, size)
	if err == nil {
		err = share.Truncate(size)
	}
	if err := errors.Join(err, share.Close()); err != nil {
		return err
	}
	return inside(link.dir, func(dir *os.Root) error { return dir.Remove(link.name) })
}

// openOwnFile opens a regular file without following any link, and returns it with its size, or nil.
// lockrun may be root, so it refuses what the command could not open, and a setuid file, which root's write would leave setuid.
func openOwnFile(path string, flags uint64, permission uint32) (*os.File, int64) {
	how := unix.OpenHow{Flags: flags | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &how)
	if err != nil {
		return nil, 0
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || int(stat.Uid) != os.Geteuid() ||
		stat.Mode&(unix.S_IFMT|unix.S_ISUID|unix.S_ISGID|permission) != unix.S_IFREG|permission {
		unix.Close(fd)
		return nil, 0
	}
	return os.NewFile(uintptr(fd), path), stat.Size
}
