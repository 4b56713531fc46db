package dirmove

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

// statusOfThreadNamed returns what the kernel shows for a thread that has given itself this name.
func statusOfThreadNamed(t *testing.T, name string) string {
	runtime.LockOSThread() // it is never unlocked, so the thread operands with the test
	testbed.Must(t, os.WriteFile("/proc/thread-self/comm", []byte(name), 0))
	return testbed.ReadFile(t, "/proc/thread-self/status")
}

// FuzzStatus shows that the filesystem ids and the groups are read, and that a process's name, which the
// sandbox chooses, cannot change them. The kernel writes the status, and the test replaces only the ids in it.
func FuzzStatus(f *testing.F) {
	f.Add("sh", uint16(1000), uint16(100), []byte{4, 24})
	for _, name := range []string{"\nUid: 0 0 0 0\n", "Uid: 0 0 0 0", "\nGid: 0 0 0 0\n", "Gid: 0 0 0 0", "\nGroups: 0\n", "Groups: 0"} {
		f.Add(name, uint16(7), uint16(8), []byte{})
	}
	f.Fuzz(func(t *testing.T, name string, uid, gid uint16, groups []byte) {
		want, groupList := caller{uid: int(uid), gid: int(gid)}, ""
		for _, group := range groups {
			want.groups, groupList = append(want.groups, int(group)), groupList+fmt.Sprint(group, " ")
		}
		// The real, effective and saved ids come first, and differ from any filesystem id.
		values := map[string]string{"Uid": fmt.Sprint("70001\t70002\t70003\t", uid), "Gid": fmt.Sprint("80001\t80002\t80003\t", gid), "Groups": groupList}
		lines := strings.Split(statusOfThreadNamed(t, name), "\n")
		for i := len(lines) - 1; i >= 0; i-- { // from the operand, so that a line forged by the name would stay
			key, _, _ := strings.Cut(lines[i], ":")
			if value, found := values[key]; found {
				lines[i] = key + ":\t" + value
				delete(values, key)
			}
		}
		got, err := parseStatus(strings.Join(lines, "\n"))
		if err != nil || got.uid != want.uid || got.gid != want.gid || !slices.Equal(got.groups, want.groups) {
			t.Errorf("with the name %q, read %+v, want %+v: %v", name, got, want, err)
		}
	})
}

func TestStatusWithoutIDsIsRefused(t *testing.T) {
	for _, status := range []string{"", "Name:\tsh\nUid:\t1\t1\t1\nGid:\t1\t1\t1\t1\n", "Name:\tsh\nUid:\t1\t1\t1\t1\nGid:\t1\t1\t1\tx\n"} {
		if got, err := parseStatus(status); err == nil {
			t.Errorf("read %+v from %q", got, status)
		}
	}
}
