package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	transferSize  = 512 << 20
	chunkSize     = 128 << 10
	exchanges     = 200
	networkRounds = 5

	// The benchmark runs itself as the server and as the client, with one of these words and an address.
	asServer = "network-server"
	asClient = "network-client"
)

// A client's first byte says what it wants of the server.
const (
	upload byte = iota
	download
	exchange
)

// playNetworkEnd reports whether the arguments asked for a server or a client.
func playNetworkEnd(args []string) (bool, error) {
	switch {
	case len(args) == 2 && args[0] == asServer:
		return true, serve(args[1])
	case len(args) == 2 && args[0] == asClient:
		return true, timeRequests(args[1])
	case len(args) == 2 && args[0] == asHTTPSClient:
		return true, timeHTTPS(args[1])
	}
	return false, nil
}

// serve runs until its input ends.
func serve(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		_ = listener.Close()
	}()
	for buffer := make([]byte, chunkSize); ; {
		conn, err := listener.Accept()
		if err != nil {
			return nil
		}
		// The client notices any failure.
		if _, err := conn.Read(buffer[:1]); err == nil && (buffer[0] != upload || receive(conn, buffer, transferSize) == nil) {
			if buffer[0] == download {
				_ = send(conn, buffer)
			}
			_, _ = conn.Write(buffer[:1])
		}
		_ = conn.Close()
	}
}

func send(conn net.Conn, buffer []byte) error {
	for range transferSize / chunkSize {
		if _, err := conn.Write(buffer); err != nil {
			return err
		}
	}
	return nil
}

func receive(conn net.Conn, buffer []byte, size int) error {
	for size > 0 {
		count, err := conn.Read(buffer[:min(size, len(buffer))])
		if err != nil {
			return err
		}
		size -= count
	}
	return nil
}

func request(address string, kind byte, buffer []byte) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_, err = conn.Write([]byte{kind})
	switch {
	case err == nil && kind == upload:
		err = send(conn, buffer)
	case err == nil && kind == download:
		err = receive(conn, buffer, transferSize)
	}
	return errors.Join(err, receive(conn, buffer, 1))
}

// timeRequests prints the nanoseconds that each kind of request takes.
func timeRequests(address string) error {
	buffer := make([]byte, chunkSize)
	for kind, count := range []int{upload: 1, download: 1, exchange: exchanges} {
		start := time.Now()
		for range count {
			if err := request(address, byte(kind), buffer); err != nil {
				return err
			}
		}
		fmt.Println(time.Since(start).Nanoseconds() / int64(count))
	}
	return nil
}

var networkWorkloads = []workload{
	{name: "network", title: "TCP", report: (*bench).measureNetwork},
	{name: "network-secret", title: "HTTPS with `--secret`", report: (*bench).measureSecret},
	{name: "network-secret-start", title: "`lockrun --secret KEY@example.org -- /usr/bin/true`", report: (*bench).measureSecretStart},
}

// measureNetwork compares the gate, both ways, with the same two programs on the host's loopback.
func (b *bench) measureNetwork(_ workload, dir string) (rows []row, err error) {
	peer := filepath.Join(dir, "peer") // a path that a sandbox can be given
	if err := copyProgram(b.programs["bench"], peer); err != nil {
		return nil, err
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	address := free.Addr().String()
	_ = free.Close()
	sandboxed := func(option string) []string {
		return []string{b.programs["lockrun"], "-r", peer, option, address, "--", peer}
	}
	ways := []struct {
		option         string
		server, client []string
		samples        [exchange + 1]timings
	}{
		{server: []string{peer}, client: []string{peer}},
		{option: "--allow-host", server: []string{peer}, client: sandboxed("--allow-host")},
		{option: "--publish", server: sandboxed("--publish"), client: []string{peer}},
	}
	for round := range min(b.runs, networkRounds) {
		for _, i := range order(round, len(ways)) {
			output, err := runEnds(b.ctx, append(slices.Clone(ways[i].server), asServer, address), append(slices.Clone(ways[i].client), asClient, address))
			var took [exchange + 1]time.Duration
			if err == nil {
				_, err = fmt.Sscan(output, &took[upload], &took[download], &took[exchange])
			}
			if err != nil {
				return nil, err
			}
			for kind := range took {
				ways[i].samples[kind] = append(ways[i].samples[kind], took[kind])
			}
		}
	}
	for _, way := range ways[1:] {
		for kind, title := range []string{upload: "send 512 MiB", download: "receive 512 MiB", exchange: "connect and get an answer"} {
			rows = append(rows, ratios(workload{title: "`" + way.option + "`: " + title},
				networkFigure("lockrun", byte(kind), way.samples[kind]), networkFigure("plain loopback", byte(kind), ways[0].samples[kind]))...)
		}
	}
	return rows, nil
}

func networkFigure(name string, kind byte, samples timings) figure {
	millis := samples.median()
	if kind == exchange {
		return figure{name: name, value: millis, text: fmt.Sprintf("%.2f ms", millis)}
	}
	return figure{name: name, value: millis, target: 2, text: fmt.Sprintf("%s, %.1f GB/s", milliseconds(millis), transferSize/millis/1e6)}
}

// runEnds returns what the client prints.
func runEnds(ctx context.Context, serverArgs, clientArgs []string) (string, error) {
	server, client := exec.CommandContext(ctx, serverArgs[0], serverArgs[1:]...), exec.CommandContext(ctx, clientArgs[0], clientArgs[1:]...)
	var printed strings.Builder
	server.Stderr, client.Stderr, client.Stdout = os.Stderr, os.Stderr, &printed
	input, inputErr := server.StdinPipe()
	output, outputErr := server.StdoutPipe()
	if err := errors.Join(inputErr, outputErr, server.Start()); err != nil {
		return "", err
	}
	_, err := bufio.NewReader(output).ReadString('\n')
	if err == nil {
		err = client.Run()
	}
	return printed.String(), errors.Join(err, input.Close(), server.Wait())
}
