package joblog

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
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

func TestAReaderThatIsOutrunSaysSoAndKeepsItsOffset(t *testing.T) {
	// Like a file that the writer drops at that moment, a dangling link is listed but cannot be opened.
	reader := Reader{Dir: t.TempDir(), Since: 70}
	if err := errors.Join(os.Symlink("dropped", filePath(reader.Dir, 9)), reader.CopyNew(io.Discard, io.Discard)); err != nil {
		t.Fatal(err)
	}
	if !reader.Outrun || reader.NextOffset() != 70 {
		t.Errorf("outrun is %v, and the next offset %d", reader.Outrun, reader.NextOffset())
	}
}

// Each poll is a new reader, as each call of lockrun box logs is. Writes end in the middle of characters, on both streams.
func TestPollingByOffsetGetsWholeCharactersOrReportsTheLoss(t *testing.T) {
	random, losses := rand.New(rand.NewPCG(1, 7)), 0
	for round := range 100 {
		dir, sent := t.TempDir(), [2]string{strings.Repeat("aé€😀", 10), strings.Repeat("😀ßb", 10)}
		writer, left := NewWriter(dir, int64(40+round*4)), sent
		var got [2]bytes.Buffer
		var since int64
		skipped := false
		for done := false; !done; {
			for range random.IntN(12) {
				stream := random.IntN(2)
				size := min(random.IntN(9), len(left[stream]))
				_, _ = io.WriteString(writer.Stream(stream+1), left[stream][:size])
				left[stream] = left[stream][size:]
			}
			reader := Reader{Dir: dir, Since: since, WholeCharacters: true}
			if err := reader.CopyNew(&got[0], &got[1]); err != nil || !utf8.Valid(got[0].Bytes()) || !utf8.Valid(got[1].Bytes()) {
				t.Fatalf("round %d: got %q and %q: %v", round, &got[0], &got[1], err)
			}
			since, skipped, done = reader.NextOffset(), skipped || reader.Skipped, left == [2]string{}
		}
		writer.Close()
		isWhole := got[0].String() == sent[0] && got[1].String() == sent[1]
		if !isWhole {
			losses++
		}
		if isWhole == skipped || since != int64(len(sent[0])+len(sent[1])) {
			t.Errorf("round %d: got %q and %q up to %d; skipped %v", round, &got[0], &got[1], since, skipped)
		}
	}
	if losses == 0 || losses > 50 {
		t.Errorf("%d rounds of 100 lost output; the test needs some of each kind", losses)
	}
}
