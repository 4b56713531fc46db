package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
)

func FuzzMessage(f *testing.F) {
	f.Add(Message{Verb: VerbExec, Fields: Fields{}.With(fieldArg, "", "\xff\n")}.encode()[4:])
	f.Add([]byte{0xff, 0xff, 0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := decode(data); err == nil && !bytes.Equal(m.encode()[4:], data) {
			t.Errorf("%q reads as %+v, which is written otherwise", data, m)
		}
	})
}

// A keeper of an earlier release may be at the other end, so these spellings are fixed.
func TestTheWireDoesNotChange(t *testing.T) {
	got := Message{Verb: VerbStop, Fields: Fields{}.With(FieldBy, "rm")}.encode()
	if want := "\x14\x00\x00\x00\x04\x00\x00\x00stop\x02\x00\x00\x00by\x02\x00\x00\x00rm"; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}

	command := Command{
		Args: []string{"a", "b"}, Env: []string{"E=1"}, Workdir: "/w", User: "u", Timeout: time.Second, CPUTime: 2, MaxOutput: 3,
		Input: true, Terminal: true, Named: map[int]int{63: 7}, MergeOutputs: true, WantsResult: true, WantsOrder: true, WantsStops: true,
	}
	fields, fds := command.Encode()
	want := strings.Fields(`env E=1 workdir /w user u timeout 1000000000 cpu-time 2 max-output 3 input 1 terminal 1 result 1
		arg a arg b descriptor 63 merge 1 order 1 stops 1`)
	if !slices.Equal(fields, want) || !slices.Equal(fds, []int{7}) {
		t.Errorf("got %q and %v, want %q", fields, fds, want)
	}
	if decoded := (Message{Fields: fields.With("unknown", "1"), FDs: fds}).Command(); !reflect.DeepEqual(decoded, command) {
		t.Errorf("decoded %+v, want %+v", decoded, command)
	}
}

func TestAnErrorKeepsItsCodeAcrossTheSocket(t *testing.T) {
	path := t.TempDir() + "/socket"
	listener, err := Listen(path)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(listener)
	caller, err := Dial(path)
	if err != nil {
		t.Fatal(err)
	}
	defer caller.Close()
	fd, _, err := unix.Accept(listener)
	if err != nil {
		t.Fatal(err)
	}
	keeper := &Conn{FD: fd}
	for sent, want := range map[error]Code{fmt.Errorf("wrapped: %w", PausedError("b")): BoxPaused, errors.New("box b is paused"): Failed} {
		keeper.Notify(event.KilledAtTTL{})
		keeper.Reply(nil, sent)
		var notice string
		_, err := caller.AwaitReply(func(e event.Event) { notice = e.Message() })
		if CodeOf(err) != want || err.Error() != sent.Error() || notice != (event.KilledAtTTL{}).Message() {
			t.Errorf("%q came as %q with the code %q, after %q", sent, err, CodeOf(err), notice)
		}
	}
	keeper.Close()
	if _, err := caller.AwaitReply(nil); !errors.Is(err, ErrHungUp) {
		t.Errorf("after a hang-up: %v", err)
	}
}
