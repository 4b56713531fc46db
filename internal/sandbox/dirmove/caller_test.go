package dirmove

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// FuzzStatus shows that a process's name, which the sandbox chooses, cannot change the ids that are read.
func FuzzStatus(f *testing.F) {
	f.Add("sh", uint16(1000))
	f.Add("\nUid:\t0\t0\t0\t0", uint16(7))
	f.Fuzz(func(t *testing.T, name string, id uint16) {
		statusNumbers(name, "Uid")
		status := fmt.Sprintf("Name:\t%s\nUid:\t1\t2\t3\t%d\nGroups:\t \n", strings.ReplaceAll(name, "\n", `\n`), id)
		if uids, groups := statusNumbers(status, "Uid"), statusNumbers(status, "Groups"); !slices.Equal(uids, []int{1, 2, 3, int(id)}) || groups != nil {
			t.Errorf("read %v and %v from %q", uids, groups, status)
		}
	})
}
