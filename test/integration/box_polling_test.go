package integration

import (
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockrun/lockrun/test/testbed"
)

type jobLog struct {
	Stdout, Stderr, Output string
	Truncated              bool `json:"output_truncated"`
	Next                   int  `json:"next_offset"`
}

func (b testBox) logSince(job string, offset int) jobLog {
	b.t.Helper()
	return decodeStdout[jobLog](b.do("logs", job, "--json", "--since", strconv.Itoa(offset)))
}

func TestBoxLogsSinceAnOffset(t *testing.T) {
	skipIfShort(t)
	skipInGuest(t)
	b := newCaller(t).newBox()
	b.exec(`printf 'a\342\202'; read go; printf '\254\n'; echo b >&2; echo c`, "-d").prints("1\n")
	testbed.WaitFor(t, "the first output", func() bool { return b.logSince("1", 0) == jobLog{Stdout: "a", Output: "a", Next: 1} })
	b.do("send", "1", "go").exits(0)
	b.do("wait", "1").exits(0)
	for since, want := range map[int]jobLog{1: {Stdout: "€\nc\n", Stderr: "b\n", Output: "€\nb\nc\n", Next: 9}, 9: {Next: 9}} {
		if got := b.logSince("1", since); got != want {
			t.Errorf("since %d: got %+v, want %+v", since, got, want)
		}
	}
	b.do("logs", "1", "--since", "7").prints("c\n")
	b.do("logs", "1", "--since", "-1").isRefused("--since")

	b.exec("seq 1000 1999", "-d", "--max-output", "100").prints("2\n")
	b.do("wait", "2").exits(0)
	b.do("logs", "2", "--since", "4990").prints("1998\n1999\n").saysNothing()
	b.do("logs", "2", "--since", "10").exits(0).says("truncated")
	if log := b.logSince("2", 10); !log.Truncated || log.Next != 5000 {
		t.Errorf("after a loss: %+v", log)
	}
}

func TestBoxJobIsResized(t *testing.T) {
	skipInGuest(t)
	b := newCaller(t).newBox()
	b.exec(`trap 'stty size; exit' WINCH; echo ready; while :; do sleep 0.05; done`, "-d", "--tty").prints("1\n")
	testbed.WaitFor(t, "the trap", func() bool { return b.logSince("1", 0).Next > 0 })
	b.do("resize", "1", "0x40").isRefused("COLSxROWS")
	b.do("resize", "1", "132x43").prints("")
	b.do("logs", "1", "-f").prints("ready\r\n43 132\r\n")
	b.do("resize", "1", "80x24").isRefused("has ended")
	b.exec("sleep 600", "-d").prints("2\n")
	b.do("resize", "2", "80x24").isRefused("--tty")
	b.do("resize", "3", "80x24").isRefused("no job")
}

// echoServer leaves a process behind, which unlike a job does not keep a box from going idle.
const echoServer = `
import os, socket
server = socket.create_server(("127.0.0.1", 5000))
if os.fork() == 0:
    client, _ = server.accept()
    while data := client.recv(99):
        client.send(data)`

// connectToEcho returns a connection to a new server in the box.
func (b testBox) connectToEcho() net.Conn {
	b.t.Helper()
	b.do("exec", python(echoServer)...).exits(0)
	address := strings.TrimSpace(b.do("port", "5000").exits(0).Stdout)
	conn, err := net.Dial("tcp", address)
	testbed.Must(b.t, err)
	b.t.Cleanup(func() { _ = conn.Close() })
	testbed.Must(b.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	testbed.Must(b.t, echo(conn))
	return conn
}

func echo(conn net.Conn) error {
	_, err := conn.Write([]byte("x"))
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	return err
}

func TestBoxPortIsClosed(t *testing.T) {
	needMounts(t)
	skipInGuest(t)
	b := newCaller(t).newBox("-p", "0:5000", "-p", "0:5001")
	conn := b.connectToEcho()
	b.do("port", "5000", "--close").prints("")
	testbed.WaitFor(t, "the connection to end", func() bool { return echo(conn) != nil })
	b.do("port", "5000", "--close").isRefused("not published")
	b.restart()
	described := b.do("inspect")
	ports := decodeStdout[struct{ Ports map[int]string }](described).Ports
	described.check(len(ports) == 1 && ports[5001] != "", "only the other port after a restart")

	b.do("stop").exits(0)
	b.do("port", "5000", "--close").isRefused("not published")
	b.do("port", "5001", "--close").prints("")
	described = b.do("start", "--json")
	described.check(len(decodeStdout[struct{ Ports map[int]string }](described).Ports) == 0, "no port after one was closed in the stopped box")
}

func TestBoxTrafficIsActivity(t *testing.T) {
	needMounts(t)
	skipIfShort(t)
	skipInGuest(t)
	b := newCaller(t).newBox("-p", "0:5000")
	conn := b.connectToEcho()
	b.do("update", "--idle-timeout", "1").exits(0)
	for range 30 {
		testbed.Must(t, echo(conn))
		time.Sleep(50 * time.Millisecond)
	}
	testbed.WaitFor(t, "the box to stop with the connection still open", func() bool { return b.inspect().State == "stopped" })
}
