package asowner

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

type usageRequest struct {
	Path safejson.Name
	Lock bool
}

var (
	removeJob = Job("remove", func(path safejson.Name, _ []*os.File) (struct{}, error) {
		return struct{}{}, fstree.Remove(string(path))
	})
	usageJob = Job("disk-usage", func(r usageRequest, _ []*os.File) (int64, error) {
		if r.Lock {
			defer fstree.LockModes(string(r.Path))()
		}
		return fstree.DiskUsage(string(r.Path), true)
	})
)

// Remove is [fstree.Remove] for a tree whose files may have any of the user's ids. It tries with the caller's own rights first.
func Remove(path string) error {
	err := fstree.Remove(path)
	if errors.Is(err, fs.ErrPermission) {
		_, err = removeJob(safejson.Name(path))
	}
	if err != nil {
		return fmt.Errorf("remove the files: %w", err)
	}
	return nil
}

// DiskUsage is [fstree.DiskUsage] for a tree whose files may have any of the user's ids. It tries with the caller's own rights first.
func DiskUsage(path string) (int64, error) { return diskUsage(usageRequest{safejson.Name(path), true}) }

// DiskUsageWithoutLock is [DiskUsage] for a tree that no other lockrun reads. It does not wait for
// [fstree.LockModes], which a sandbox that can see the tree's top could hold.
func DiskUsageWithoutLock(path string) (int64, error) {
	return diskUsage(usageRequest{safejson.Name(path), false})
}

func diskUsage(r usageRequest) (int64, error) {
	total, err := fstree.DiskUsage(string(r.Path), false)
	if errors.Is(err, fs.ErrPermission) {
		total, err = usageJob(r)
	}
	if err != nil {
		err = fmt.Errorf("measure the files: %w", err)
	}
	return total, err
}
