package box

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
)

// quitLimit is how long a keeper has to exit before it is killed.
const quitLimit = 30 * time.Second

// send connects to the box's keeper and sends a request. The caller closes the connection.
func (b *Box) send(verb protocol.Verb, f protocol.Fields, fds ...int) (*protocol.Conn, error) {
	conn, err := protocol.Dial(b.dir.Entry(boxdir.Socket))
	if err == nil {
		if err = conn.Send(verb, f, fds...); err == nil {
			return conn, nil
		}
		conn.Close()
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, protocol.ErrHungUp) {
		return nil, b.noKeeperError()
	}
	return nil, fmt.Errorf("reach box %s: %w", b.Name, err)
}

// open is send, and also waits for the first reply.
func (b *Box) open(verb protocol.Verb, f protocol.Fields, events event.Sink, fds ...int) (*protocol.Conn, protocol.Message, error) {
	conn, err := b.send(verb, f, fds...)
	if err != nil {
		return nil, protocol.Message{}, err
	}
	reply, err := conn.AwaitReply(events)
	if errors.Is(err, protocol.ErrHungUp) {
		err = b.noKeeperError()
	}
	if err != nil {
		conn.Close()
	}
	return conn, reply, err
}

// ask makes a request that has one reply.
func (b *Box) ask(verb protocol.Verb, f protocol.Fields) (protocol.Message, error) {
	conn, reply, err := b.open(verb, f, nil)
	if err == nil {
		conn.Close()
	}
	return reply, err
}

// tell is ask for a reply that has no fields.
func (b *Box) tell(verb protocol.Verb, f protocol.Fields) error {
	_, err := b.ask(verb, f)
	return err
}

func (b *Box) noKeeperError() error {
	if _, err := os.Stat(b.dir.Path); err != nil {
		return protocol.NoSuchBoxError(b.Name)
	}
	return protocol.StoppedError(b.Name)
}

func isStopped(err error) bool { return protocol.CodeOf(err) == protocol.BoxStopped }

// awaitHangUp closes a connection once the keeper has. It kills a keeper that takes longer than quitLimit.
func awaitHangUp(conn *protocol.Conn) {
	defer conn.Close()
	for deadline := time.Now().Add(quitLimit); time.Now().Before(deadline); {
		if conn.IsReadable(100) {
			if _, err := conn.Receive(); err != nil {
				return
			}
		}
	}
	// The keeper has not hung up, so the pid is still its own.
	if peer, err := conn.Peer(); err == nil && peer.Pid > 0 {
		_ = unix.Kill(int(peer.Pid), unix.SIGKILL)
	}
}
