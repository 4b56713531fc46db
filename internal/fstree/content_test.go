package fstree

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

func TestCopyAndCompareKeepToTheData(t *testing.T) {
	const size = 1 << 40
	for _, c := range []*Copier{{}, {noReflink: true, noCopyRange: true}} {
		dir := userDir(t)
		from, to := openFile(t, dir+"/from"), openFile(t, dir+"/to")
		must(t, errors.Join(writeAt(from, []byte("head"), 0), writeAt(from, []byte("middle"), size/2), unix.Ftruncate(from, size)))
		must(t, c.Copy(to, from, size))
		if same, err := c.Equal(from, to, 0, size); !same || lstat(t, dir+"/to").Size != size || lstat(t, dir+"/to").Blocks > 1<<14 {
			t.Errorf("the copy is %+v: %v", lstat(t, dir+"/to"), err)
		}
		must(t, writeAt(to, []byte("x"), size/4))
		for _, pair := range [][2]int{{from, to}, {to, from}} {
			if same, err := c.Equal(pair[0], pair[1], 0, size); same || err != nil {
				t.Errorf("data in place of a hole compares as %v: %v", same, err)
			}
		}
	}
}

func TestRangesAndShortFiles(t *testing.T) {
	data := make([]byte, 2*bufferSize+5)
	for i := range data {
		data[i] = byte(i % 251)
	}
	size := int64(len(data))
	for _, c := range []*Copier{{}, {noReflink: true, noCopyRange: true}} {
		dir := userDir(t)
		from, pack := openFile(t, dir+"/from"), openFile(t, dir+"/pack")
		must(t, errors.Join(writeAt(from, data, 0), c.CopyRange(pack, 7, from, 0, size)))
		for offset, want := range map[int64]bool{7: true, 6: false, 8: false} {
			if same, err := c.Equal(from, pack, offset, size); same != want || err != nil {
				t.Errorf("at offset %d, Equal is %v: %v", offset, same, err)
			}
		}
		wantError(t, "a range past the end", c.CopyRange(pack, 0, from, 1, size), ErrShrank)
	}
}
