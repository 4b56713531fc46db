package changes

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// readAttributes returns the wanted extended attributes of a path, whose last link it does not follow.
func readAttributes(path string, wanted func(name string) bool) (map[string]string, error) {
	const kernelLimit = 64 << 10
	length, err := unix.Llistxattr(path, nil)
	if errors.Is(err, unix.ENOTSUP) || err == nil && length == 0 {
		return nil, nil
	}
	buffer := make([]byte, kernelLimit)
	if length, err = unix.Llistxattr(path, buffer); err != nil {
		return nil, err
	}
	attributes := map[string]string{}
	for name := range strings.SplitSeq(string(buffer[:length]), "\x00") {
		if name == "" || !wanted(name) {
			continue
		}
		if length, err = unix.Lgetxattr(path, name, buffer); err != nil {
			return attributes, err
		}
		attributes[name] = string(buffer[:length])
	}
	return attributes, nil
}
