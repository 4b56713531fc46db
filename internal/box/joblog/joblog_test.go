package joblog

import (
	"bytes"
	"io"
	"slices"
	"testing"
)

func FuzzLogFrames(f *testing.F) {
	f.Add([]byte("\x01\x02\x00\x00\x00hi\x02\xff\xff\xff\xfftorn"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var out bytes.Buffer
		var reader Reader
		err := reader.copyFrames(bytes.NewReader(data), int64(len(data)), [2]io.Writer{&out, &out})
		if err != nil || reader.place > int64(len(data)) || int64(out.Len()) > reader.place {
			t.Errorf("took %d bytes of %q, and wrote %d: %v", reader.place, data, out.Len(), err)
		}
	})
}

func TestAFollowerThatKeepsUpMissesNothing(t *testing.T) {
	dir := t.TempDir()
	writer, reader := NewWriter(dir, 20), Reader{Dir: dir}
	var written, read bytes.Buffer
	for size := range 10 {
		data := slices.Repeat([]byte{'a' + byte(size)}, size)
		_, _ = io.MultiWriter(writer.Stream(1), &written).Write(data)
		if err := reader.CopyNew(&read, io.Discard); err != nil {
			t.Fatal(err)
		}
	}
	if read.String() != written.String() || reader.Skipped || !writer.Dropped {
		t.Errorf("read %q of %q; skipped %v, dropped %v", &read, &written, reader.Skipped, writer.Dropped)
	}
}
