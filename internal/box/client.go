package box

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/procfd"
)

// atSocket calls bind or connect with the box's socket, whose own path may be too long for an address.
func (b *Box) atSocket(use func(fd int, address unix.Sockaddr) error) (int, error) {
	dir, err := unix.Open(b.dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(dir)
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = use(fd, &unix.SockaddrUnix{Name: procfd.Path(dir) + "/" + socketFile})
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// request starts a conversation with the box's keeper.
func (b *Box) request(verb string, f fields, files ...int) (*conn, error) {
	fd, err := b.atSocket(unix.Connect)
	if err == nil {
		keeper := &conn{fd: fd}
		if err = keeper.send(verb, f, files...); err == nil {
			return keeper, nil
		}
		keeper.close()
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, errHungUp) {
		return nil, b.wentAway()
	}
	return nil, fmt.Errorf("reach box %s: %w", b.Name, err)
}

// wentAway says why there is no keeper.
func (b *Box) wentAway() error {
	if _, err := os.Stat(b.dir); err != nil {
		return b.isGone()
	}
	return b.isStopped()
}

// await returns the next reply. say, if set, is given the lines for the user that come before it.
func (c *conn) await(say event.Sink) (message, error) {
	for {
		reply, err := c.receive()
		switch {
		case err != nil:
			return reply, err
		case reply.verb == "error":
			return reply, &Error{Code: reply.get("code"), Text: reply.get("text")}
		case reply.verb != "say":
			return reply, nil
		case say != nil:
			say.Emit(event.Relayed{Text: reply.get("text")})
		}
	}
}

// converse makes a request and returns the first reply. The caller closes the conversation.
func (b *Box) converse(verb string, f fields, say event.Sink, files ...int) (*conn, message, error) {
	keeper, err := b.request(verb, f, files...)
	if err != nil {
		return nil, message{}, err
	}
	reply, err := keeper.await(say)
	if errors.Is(err, errHungUp) {
		err = b.wentAway()
	}
	if err != nil {
		keeper.close()
	}
	return keeper, reply, err
}

func (b *Box) ask(verb string, f fields) (message, error) {
	keeper, reply, err := b.converse(verb, f, nil)
	if err == nil {
		keeper.close()
	}
	return reply, err
}

func (b *Box) tell(verb string, f fields) error {
	_, err := b.ask(verb, f)
	return err
}

// awaitHangUp closes the conversation once the keeper has, and kills a keeper that takes too long.
func (c *conn) awaitHangUp(limit time.Duration) {
	defer c.close()
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); {
		if c.isReadable(100) {
			if _, err := c.receive(); err != nil {
				return
			}
		}
	}
	// It has not hung up, so the id is still its own.
	if peer, err := unix.GetsockoptUcred(c.fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && peer.Pid > 0 {
		_ = unix.Kill(int(peer.Pid), unix.SIGKILL)
	}
}
