// Package keys lists the names in a lookup table.
package keys

import "slices"

// Sorted returns a table's keys as plain strings, in order.
func Sorted[K ~string, V any](table map[K]V) (names []string) {
	for name := range table {
		names = append(names, string(name))
	}
	slices.Sort(names)
	return names
}
