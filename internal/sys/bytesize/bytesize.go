// Package bytesize writes sizes as the options take them.
package bytesize

import "strconv"

// Format writes a size in the largest unit that loses nothing.
func Format(size int64) string {
	unit := ""
	for _, next := range []string{"K", "M", "G", "T"} {
		if size == 0 || size%1024 != 0 {
			break
		}
		size, unit = size/1024, next
	}
	return strconv.FormatInt(size, 10) + unit
}
