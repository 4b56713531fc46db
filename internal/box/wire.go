package box

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/sys/stdio"
)

const (
	// maxMessage is well above what execve takes.
	maxMessage = 16 << 20
	maxFiles   = stdio.MaxNamed
)

// message is what a caller and a keeper say to each other. On the wire it is its size, then its verb
// and each field's name and value, each after its length. Unlike JSON, that carries any bytes, and
// costs nothing on first use. A reader passes over fields that it does not know.
type message struct {
	verb string
	fields
	files []int
}

// fields are names and values in turn. A name may repeat.
type fields []string

func (f fields) with(name string, values ...string) fields {
	for _, value := range values {
		f = append(f, name, value)
	}
	return f
}

func (f fields) withNumber(name string, value int64) fields {
	return f.with(name, strconv.FormatInt(value, 10))
}

func (f fields) withFlag(name string, set bool) fields {
	if set {
		return f.with(name, "1")
	}
	return f
}

func (f fields) all(name string) (values []string) {
	for i := 0; i+1 < len(f); i += 2 {
		if f[i] == name {
			values = append(values, f[i+1])
		}
	}
	return values
}

func (f fields) get(name string) string {
	if values := f.all(name); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (f fields) has(name string) bool { return f.get(name) != "" }

func (f fields) number(name string) int64 {
	number, _ := strconv.ParseInt(f.get(name), 10, 64)
	return number
}

func (m message) closeFiles() { closeAll(m.files...) }

func closeAll(fds ...int) {
	for _, fd := range fds {
		if fd >= 0 {
			unix.Close(fd)
		}
	}
}

func (m message) encode() []byte {
	data := make([]byte, 4, 256)
	for _, word := range append([]string{m.verb}, m.fields...) {
		data = append(binary.LittleEndian.AppendUint32(data, uint32(len(word))), word...)
	}
	binary.LittleEndian.PutUint32(data, uint32(len(data)-4))
	return data
}

var errMalformed = errors.New("a malformed message")

// decode reads what follows the size.
func decode(data []byte) (message, error) {
	var words []string
	for len(data) > 0 {
		if len(data) < 4 || uint64(binary.LittleEndian.Uint32(data)) > uint64(len(data)-4) {
			return message{}, errMalformed
		}
		end := 4 + int(binary.LittleEndian.Uint32(data))
		words, data = append(words, string(data[4:end])), data[end:]
	}
	if len(words)%2 == 0 {
		return message{}, errMalformed
	}
	return message{verb: words[0], fields: words[1:]}, nil
}

// conn is one end of a conversation. One goroutine receives; any may send.
type conn struct {
	fd      int
	sending sync.Mutex
}

var errHungUp = errors.New("the other end is gone")

// send passes copies of the files.
func (c *conn) send(verb string, f fields, files ...int) error {
	data := message{verb: verb, fields: f}.encode()
	if len(data) > maxMessage {
		return fmt.Errorf("the request has %d bytes; the limit is %d", len(data), maxMessage)
	}
	var rights []byte
	if len(files) > 0 {
		rights = unix.UnixRights(files...)
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	for len(data) > 0 {
		count, err := unix.SendmsgN(c.fd, data, rights, nil, unix.MSG_NOSIGNAL)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
			return errHungUp
		case err != nil:
			return err
		default:
			data, rights = data[count:], nil
		}
	}
	return nil
}

func (c *conn) receive() (m message, err error) {
	var size [4]byte
	files, err := c.read(size[:])
	if err == nil && binary.LittleEndian.Uint32(size[:]) > maxMessage {
		err = errMalformed
	}
	if err == nil {
		data := make([]byte, binary.LittleEndian.Uint32(size[:]))
		if _, err = c.read(data); err == nil {
			m, err = decode(data)
		}
	}
	if err != nil {
		closeAll(files...)
		return message{}, err
	}
	m.files = files
	return m, nil
}

func (c *conn) read(buffer []byte) (files []int, err error) {
	var rights [unix.SizeofCmsghdr + 4*maxFiles]byte
	for len(buffer) > 0 {
		count, rightsSize, flags, _, err := unix.Recvmsg(c.fd, buffer, rights[:], unix.MSG_CMSG_CLOEXEC)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.ECONNRESET), err == nil && count == 0:
			return files, errHungUp
		case err != nil:
			return files, err
		}
		controls, _ := unix.ParseSocketControlMessage(rights[:rightsSize])
		for _, control := range controls {
			received, _ := unix.ParseUnixRights(&control)
			files = append(files, received...)
		}
		if flags&unix.MSG_CTRUNC != 0 {
			return files, unix.EMFILE
		}
		buffer = buffer[count:]
	}
	return files, nil
}

// isReadable waits for a message or a hang-up, for so many milliseconds.
func (c *conn) isReadable(milliseconds int) bool {
	return stdio.File(c.fd).Poll(unix.POLLIN, milliseconds) != 0
}

// stopReceiving makes receive return as if the other end had hung up. Sending still works.
func (c *conn) stopReceiving() {
	c.sending.Lock()
	defer c.sending.Unlock()
	_ = unix.Shutdown(c.fd, unix.SHUT_RD) // it may be closed already
}

func (c *conn) close() {
	c.sending.Lock()
	defer c.sending.Unlock()
	closeAll(c.fd)
	c.fd = -1
}
