package protocol

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/stdio"
)

const (
	// maxMessage is well above the longest command line that execve takes.
	maxMessage = 16 << 20
	maxFDs     = stdio.MaxNamed
)

// ErrHungUp means that the other end has closed the connection, or died.
var ErrHungUp = errors.New("the other end is gone")

// Conn is one end of a connection. One goroutine may receive, and any may send.
type Conn struct {
	FD      int
	sending sync.Mutex
}

// Send sends a message with copies of the descriptors.
func (c *Conn) Send(verb Verb, f Fields, fds ...int) error {
	data := Message{Verb: verb, Fields: f}.encode()
	if len(data) > maxMessage {
		return fmt.Errorf("the request has %d bytes; the limit is %d", len(data), maxMessage)
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	for len(data) > 0 {
		count, err := unix.SendmsgN(c.FD, data, rights, nil, unix.MSG_NOSIGNAL)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
			return ErrHungUp
		case err != nil:
			return err
		default:
			data, rights = data[count:], nil
		}
	}
	return nil
}

// Reply sends the error, or else [VerbOK] with the fields. It ignores a failure, since a peer that is gone needs no reply.
func (c *Conn) Reply(f Fields, err error) {
	if err != nil {
		_ = c.Send(VerbError, Fields{}.With(fieldCode, string(CodeOf(err))).With(fieldText, err.Error()))
	} else {
		_ = c.Send(VerbOK, f)
	}
}

// Notify is an [event.Sink] that sends each event to the caller.
func (c *Conn) Notify(e event.Event) { _ = c.Send(VerbNotice, Fields{}.With(fieldText, e.Message())) }

// Event returns the event in a [VerbNotice].
func (m Message) Event() event.Event { return event.Relayed{Text: m.Get(fieldText)} }

// AwaitReply returns the next reply, or the error in it. It gives events the notices that come first.
func (c *Conn) AwaitReply(events event.Sink) (Message, error) {
	for {
		reply, err := c.Receive()
		if err != nil {
			return reply, err
		} else if reply.Verb != VerbNotice {
			return reply, reply.Err()
		}
		events.Emit(reply.Event())
	}
}

// Receive returns the next message, whatever it is.
func (c *Conn) Receive() (m Message, err error) {
	var size [4]byte
	fds, err := c.read(size[:])
	if err == nil && binary.LittleEndian.Uint32(size[:]) > maxMessage {
		err = ErrMalformed
	}
	if err == nil {
		data := make([]byte, binary.LittleEndian.Uint32(size[:]))
		if _, err = c.read(data); err == nil {
			m, err = decode(data)
		}
	}
	if err != nil {
		stdio.CloseAll(fds...)
		return Message{}, err
	}
	m.FDs = fds
	return m, nil
}

func (c *Conn) read(buffer []byte) (fds []int, err error) {
	var rights [unix.SizeofCmsghdr + 4*maxFDs]byte
	for len(buffer) > 0 {
		count, rightsSize, flags, _, err := unix.Recvmsg(c.FD, buffer, rights[:], unix.MSG_CMSG_CLOEXEC)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.ECONNRESET), err == nil && count == 0:
			return fds, ErrHungUp
		case err != nil:
			return fds, err
		}
		controls, _ := unix.ParseSocketControlMessage(rights[:rightsSize])
		for _, control := range controls {
			received, _ := unix.ParseUnixRights(&control)
			fds = append(fds, received...)
		}
		if flags&unix.MSG_CTRUNC != 0 {
			return fds, unix.EMFILE
		}
		buffer = buffer[count:]
	}
	return fds, nil
}

// IsReadable reports whether a message or a hang-up comes within the time.
func (c *Conn) IsReadable(milliseconds int) bool {
	return stdio.File(c.FD).Poll(unix.POLLIN, milliseconds) != 0
}

// Peer returns the credentials of the process at the other end.
func (c *Conn) Peer() (*unix.Ucred, error) {
	return unix.GetsockoptUcred(c.FD, unix.SOL_SOCKET, unix.SO_PEERCRED)
}

// Shutdown ends one direction, which is SHUT_RD or SHUT_WR. Its receiver then sees a hang-up.
func (c *Conn) Shutdown(direction int) {
	c.sending.Lock()
	defer c.sending.Unlock()
	_ = unix.Shutdown(c.FD, direction) // it may be closed already
}

// Close hangs up.
func (c *Conn) Close() {
	c.sending.Lock()
	defer c.sending.Unlock()
	stdio.CloseAll(c.FD)
	c.FD = -1
}
