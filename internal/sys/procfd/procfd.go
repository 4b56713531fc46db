// Package procfd names an open descriptor by a path, for the system calls that take no descriptor, and opens such paths.
package procfd

import "strconv"

// Path leads to the file that fd is open on, whatever has since happened to its name.
func Path(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
