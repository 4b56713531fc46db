package intercept

import (
	"bufio"
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/lockrun/lockrun/internal/network/secret"
)

func TestRecognize(t *testing.T) {
	for want, starts := range map[Protocol][]string{
		Undecided: {"", "G", "\r\nPOS", "OPTIONS"},
		TLS:       {"\x16"},
		PlainHTTP: {"GET ", "\r\nget\t/", "PRI * HTTP/2.0", "PROPFIND / HTTP/1.1"},
		Other:     {"SSH-2.0-OpenSSH_9.2 Debian", "\x00\x00\x00\x08", "EHLO a.org", "ping"},
	} {
		for _, start := range starts {
			if got := Recognize([]byte(start)); got != want {
				t.Errorf("%q is %d, want %d", start, got, want)
			}
		}
	}
}

func TestFrameScrubber(t *testing.T) {
	const text, ping = 1, 9
	frame := func(first byte, payload string) string { return string(appendFrame(nil, first, []byte(payload))) }
	filler := strings.Repeat("x", maxFragment-3)
	for name, c := range map[string]struct {
		sent, want string
		err        error
	}{
		"whole": {sent: frame(finalBit|text, "a secret, a sec"), want: frame(finalBit|text, "a stand-in, a sec")},
		"fragments around a ping": {
			sent: frame(text, "a sec") + frame(finalBit|ping, "secret") + frame(finalBit, "ret"),
			want: frame(text, "a ") + frame(finalBit|ping, "stand-in") + frame(finalBit, "stand-in"),
		},
		"long":       {sent: frame(finalBit|text, filler+"secret"), want: frame(text, filler) + frame(finalBit, "stand-in")},
		"compressed": {sent: frame(finalBit|0x40|text, "anything"), err: errNotAFrame},
	} {
		got, err := io.ReadAll(&frameScrubber{
			from: bufio.NewReader(iotest.HalfReader(strings.NewReader(c.sent))), message: secret.Stream{Scrubber: secret.Scrubber{}.With("secret", "stand-in")},
		})
		if string(got) != c.want || err != c.err { //nolint:errorlint // it is not wrapped
			t.Errorf("%s: got %.50q, %v; want %.50q, %v", name, got, err, c.want, c.err)
		}
	}
}

func TestFrameCheckerPassesOnlyFrames(t *testing.T) {
	frames := "\x81\x82maskhi" + "\x82\xfe\x01\x00mask" + strings.Repeat("x", 256) + "\x89\x80mask"
	var passed bytes.Buffer
	_, err := io.Copy(&frameChecker{to: &passed}, iotest.OneByteReader(strings.NewReader(frames+"PUT / HTTP/1.1\r\n")))
	if err == nil || passed.String() != frames+"P" { // that byte could begin a frame
		t.Errorf("passed %q, %v", passed.String(), err)
	}
}
