package box

import (
	"bytes"
	"io"
	"slices"
	"testing"
)

func FuzzMessage(f *testing.F) {
	f.Add(message{verb: "exec", fields: fields{}.with("arg", "", "\xff\n")}.encode()[4:])
	f.Add([]byte{0xff, 0xff, 0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := decode(data); err == nil && !bytes.Equal(m.encode()[4:], data) {
			t.Errorf("%q reads as %+v, which is written otherwise", data, m)
		}
	})
}

func FuzzLogFrames(f *testing.F) {
	f.Add([]byte("\x01\x02\x00\x00\x00hi\x02\xff\xff\xff\xfftorn"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var out bytes.Buffer
		var reader logReader
		err := reader.copyFrames(bytes.NewReader(data), int64(len(data)), [2]io.Writer{&out, &out})
		if err != nil || reader.offset > int64(len(data)) || int64(out.Len()) > reader.offset {
			t.Errorf("took %d bytes of %q, and wrote %d: %v", reader.offset, data, out.Len(), err)
		}
	})
}

func TestAFollowerThatKeepsUpMissesNothing(t *testing.T) {
	dir := t.TempDir()
	writer, reader := &logWriter{dir: dir, half: 10}, logReader{dir: dir}
	var written, read bytes.Buffer
	for size := range 10 {
		data := slices.Repeat([]byte{'a' + byte(size)}, size)
		_, _ = io.MultiWriter(logStream{writer, 1}, &written).Write(data)
		if err := reader.copyNew(&read, io.Discard); err != nil {
			t.Fatal(err)
		}
	}
	if read.String() != written.String() || reader.skipped || !writer.outgrown {
		t.Errorf("read %q of %q; skipped %v, dropped %v", &read, &written, reader.skipped, writer.outgrown)
	}
}
