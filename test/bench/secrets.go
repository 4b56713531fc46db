package main

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

const (
	// asHTTPSClient and a URL make the benchmark a client.
	asHTTPSClient = "https-client"
	benchSecret   = "KEY=sk-bench-4f9c2a7e1b8d3c6f5a0e9d2b7c4f1a8e"
	// These are the targets, in milliseconds.
	addedToRequest, addedToStart = 1, 3
)

var httpVersions = []string{"HTTP/1.1", "HTTP/2"}

// repeated is an endless body of random bytes.
type repeated []byte

func newRepeated() repeated {
	block := make([]byte, chunkSize)
	rand.Read(block)
	return block
}

func (r repeated) Read(buffer []byte) (int, error) { return copy(buffer, r), nil }

func serveHTTPS(w http.ResponseWriter, r *http.Request) {
	// The client notices any failure.
	_, _ = io.Copy(io.Discard, r.Body)
	if r.Header.Get("Authorization") != "Bearer "+benchSecret[len("KEY="):] {
		w.WriteHeader(http.StatusUnauthorized)
	} else if r.URL.Path == "/download" {
		w.Header().Set("Content-Length", strconv.Itoa(transferSize))
		_, _ = io.CopyN(w, newRepeated(), transferSize)
	} else {
		_, _ = io.WriteString(w, "done")
	}
}

// timeHTTPS prints the nanoseconds that each kind of request takes on an open connection, in each version of HTTP.
func timeHTTPS(url string) error {
	for _, version := range httpVersions {
		transport := &http.Transport{Protocols: &http.Protocols{}}
		transport.Protocols.SetHTTP1(version == "HTTP/1.1")
		transport.Protocols.SetHTTP2(version == "HTTP/2")
		if err := requestHTTPS(transport, url, exchange); err != nil {
			return err
		}
		for kind, count := range []int{upload: 1, download: 1, exchange: exchanges} {
			start := time.Now()
			for range count {
				if err := requestHTTPS(transport, url, byte(kind)); err != nil {
					return err
				}
			}
			fmt.Println(time.Since(start).Nanoseconds() / int64(count))
		}
	}
	return nil
}

func requestHTTPS(transport *http.Transport, url string, kind byte) error {
	method, body := http.MethodGet, io.Reader(nil)
	switch kind {
	case upload:
		method, body = http.MethodPut, io.LimitReader(newRepeated(), transferSize)
	case download:
		url += "/download"
	}
	request, err := http.NewRequest(method, url, body)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv("KEY"))
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	if _, err = io.Copy(io.Discard, response.Body); response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	return errors.Join(err, response.Body.Close())
}

// measureSecret compares a client in a sandbox, which has the placeholder, with the same outside, which has the value.
func (b *bench) measureSecret(_ workload, dir string) (rows []row, err error) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(serveHTTPS))
	server.EnableHTTP2, server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	defer server.Close()
	peer, bundle := filepath.Join(dir, "peer"), filepath.Join(dir, "ca.pem")
	if err := errors.Join(copyProgram(b.programs["bench"], peer),
		os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644)); err != nil {
		return nil, err
	}
	ways := []command{
		lockrun("/", "-r", peer, "--secret", "KEY@"+server.Listener.Addr().String(), "--", peer, asHTTPSClient, server.URL),
		{program: "bench", args: []string{asHTTPSClient, server.URL}},
	}
	var samples [2][2][exchange + 1]timings // by way, version and kind
	for round := range min(b.runs, networkRounds) {
		for _, way := range order(round, len(ways)) {
			ways[way].env = append(plainEnvironment(dir), benchSecret, "SSL_CERT_FILE="+bundle)
			output, _, err := b.call(ways[way])
			var took [2][exchange + 1]time.Duration
			if err == nil {
				_, err = fmt.Sscan(output, &took[0][upload], &took[0][download], &took[0][exchange], &took[1][upload], &took[1][download], &took[1][exchange])
			}
			if err != nil {
				return nil, err
			}
			for version := range took {
				for kind := range took[version] {
					samples[way][version][kind] = append(samples[way][version][kind], took[version][kind])
				}
			}
		}
	}
	for version, name := range httpVersions {
		for kind, title := range []string{upload: "send 512 MiB", download: "receive 512 MiB", exchange: "a request on an open connection"} {
			w := workload{title: "`--secret`, " + name + ": " + title}
			own, direct := networkFigure("lockrun", byte(kind), samples[0][version][kind]), networkFigure("direct TLS", byte(kind), samples[1][version][kind])
			if byte(kind) == exchange {
				rows = append(rows, addedTime(w, own, direct, addedToRequest))
			} else {
				direct.target = 3
				rows = append(rows, ratios(w, own, direct)...)
			}
		}
	}
	return rows, nil
}

// addedTime returns a row whose target is a difference in milliseconds, not a ratio.
func addedTime(w workload, own, other figure, limit float64) row {
	r := ratios(w, own, other)[0]
	r.Target = verdict(fmt.Sprintf("%g ms more", limit), own.value-other.value <= limit)
	return r
}

func (b *bench) measureSecretStart(w workload, dir string) ([]row, error) {
	var commands []command
	for _, options := range [][]string{{"--secret", "KEY@example.org"}, nil, {"--allow-host", "example.org"}} {
		c, err := plainRun(dir, options...)
		if err != nil {
			return nil, err
		}
		c.env = append(plainEnvironment(dir), benchSecret)
		commands = append(commands, c)
	}
	samples, err := b.interleave(w, commands)
	if err != nil {
		return nil, err
	}
	own := timeFigure("lockrun", samples[0])
	second := addedTime(w, own, timeFigure("with `--allow-host` in its place", samples[2]), addedToStart)
	second.Work, second.Lockrun = "", ""
	return []row{addedTime(w, own, timeFigure("with no network", samples[1]), addedToStart), second}, nil
}
