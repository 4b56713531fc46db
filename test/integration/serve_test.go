package integration

import (
	"encoding/binary"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/procfd"
	"github.com/lockrun/lockrun/test/testbed"
)

// The clients' own tests cover what they send. These speak docs/protocol.md directly.

func frame(kind byte, body string) string {
	return string(binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(body)))) + body
}

type server struct {
	*testbed.Process
	c        *caller
	requests io.WriteCloser
}

func (c *caller) serve(inherited ...*os.File) server {
	cmd := c.lockrun("serve")
	cmd.ExtraFiles = inherited
	requests, err := cmd.StdinPipe()
	testbed.Must(c.t, err)
	s := server{testbed.Start(c.t, cmd), c, requests}
	s.Await(frame('h', `{"protocol":1}`))
	return s
}

func (s server) send(frames string) {
	_, err := io.WriteString(s.requests, frames)
	testbed.Must(s.c.t, err)
}

func (s server) call(settings string, args ...string) {
	var frames strings.Builder
	for _, arg := range args {
		frames.WriteString(frame('a', arg))
	}
	for _, variable := range s.Cmd.Env {
		frames.WriteString(frame('e', variable))
	}
	s.send(frames.String() + frame('d', s.Cmd.Dir) + frame('c', settings))
}

func TestServeAnswersCallsUntilItsInputEnds(t *testing.T) {
	skipInGuest(t)
	c := newCaller(t)
	b, s := c.newBox(), c.serve()
	s.call(`{"input":true,"of a later client":1}`, "box", "write", "--json", b.name, "note")
	s.send(frame('i', "first "))
	s.Await(frame('n', ""))
	s.send(frame('i', "second") + frame('i', ""))
	s.Await(frame('x', `{"status":0}`))
	s.call(`{}`, "box", "read", "--json", b.name, "note")
	s.Await(frame('1', "first second") + frame('x', `{"status":0}`))
	s.call(`{}`, "box", "read", "--json", b.name, "absent")
	s.Await(`{"status":125,"error":{"code":"no-such-file","message":"read absent: no such file or directory"}}`)
	s.call(`{}`, "box", "read", b.name, "a\x00b")
	s.Await("contains a null byte")
	s.call(`{"result":true}`, "--", "sh", "-c", "exit 3")
	s.Await(`{"status":3,"result":{"version":1,"reason":"exit","exit_code":3,`)
	testbed.Must(t, s.requests.Close())
	c.wait(s.Process).exits(0).saysNothing()
}

func TestServeNamesWhatBreaksTheProtocol(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	for frames, cause := range map[string]string{
		frame('?', ""):        `no frame of kind '?'`,
		"box ls\n":            "the limit is",
		frame('c', "{"):       "a call's settings",
		frame('i', "unasked"): "not asked for",
	} {
		s := c.serve()
		s.send(frames)
		c.wait(s.Process).exits(125).says(cause)
	}
}

func TestServePassesSIGTERMToACommandAndOtherwiseExits(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	b, s := c.newBox(), c.serve()
	for status, verb := range map[string][]string{"7": {"box", "exec", b.name}, "8": nil} {
		s.call(`{"result":true}`, append(verb, "--", "sh", "-c", "trap 'exit $0' TERM; echo ready $0; sleep 60 & wait", status)...)
		s.Await("ready " + status)
		s.Signal(unix.SIGTERM)
		s.Await(`{"status":` + status)
	}
	s.Signal(unix.SIGTERM)
	c.wait(s.Process).exits(0)
}

func TestServeGivesACommandNoDescriptorOfItsOwn(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	inherited, err := os.Open(c.write("inherited", "text"))
	testbed.Must(t, err)
	defer inherited.Close()
	b, s := c.newBox(), c.serve(inherited)
	args := []string{"box", "exec", b.name, "--", "sh", "-c", "ls -m /proc/$$/fd; true"}
	for fd := range 32 {
		args = append(args, procfd.Path(fd))
	}
	s.call(`{"result":true,"ordered":true}`, args...)
	s.Await(frame('1', "0, 1, 2\n"))
}
