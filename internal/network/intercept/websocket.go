package intercept

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"

	"github.com/lockrun/lockrun/internal/network/secret"
)

// limitUpgrade drops an offer of any protocol but WebSocket, so that the request goes on as an ordinary one.
// After an upgrade to HTTP/2, for instance, the gate could neither judge requests nor find secrets.
func limitUpgrade(header http.Header) {
	if !strings.EqualFold(header.Get("Upgrade"), "websocket") {
		header.Del("Upgrade")
		header.Del("Connection")
	}
}

// filterWebSocket scrubs what the host sends after a 101. To a host with rules, it lets the client send only
// frames, so that it cannot go on with requests.
func (x *exchange) filterWebSocket(response *http.Response) error {
	conn, isUpgraded := response.Body.(io.ReadWriteCloser)
	if !isUpgraded || !strings.EqualFold(response.Header.Get("Upgrade"), "websocket") || response.Request.Header.Get("Upgrade") == "" {
		return withheldError("it switched to a protocol that the gate did not offer")
	}
	filtered := &webSocket{Reader: conn, Writer: conn, Closer: conn}
	if x.Scope.HasSecrets() {
		if response.Header.Get("Sec-Websocket-Extensions") != "" {
			return errEncoding
		}
		filtered.Reader = &frameScrubber{from: bufio.NewReader(conn), message: secret.Stream{Scrubber: x.scrubber}}
	}
	if x.Scope.HasRules() {
		filtered.Writer = &frameChecker{to: conn}
	}
	response.Body = filtered
	return nil
}

type webSocket struct {
	io.Reader
	io.Writer
	io.Closer
}

// The parts of a frame's first two bytes, from RFC 6455.
const (
	finalBit     = 0x80
	reservedBits = 0x70
	opcodeBits   = 0x0f
	controlBit   = 0x08
	maskedBit    = 0x80
	length16     = 126
	length64     = 127
)

// maxFragment is the most of a frame that is held in memory. A longer one is passed on in fragments.
const maxFragment = 1 << 20

var errNotAFrame = errors.New("not a WebSocket frame")

// headerSize returns the size of a frame's header, given its second byte.
func headerSize(second byte) int {
	size := 2
	switch second &^ maskedBit {
	case length16:
		size += 2
	case length64:
		size += 8
	}
	if second&maskedBit != 0 {
		size += 4
	}
	return size
}

func payloadSize(header []byte) uint64 {
	switch size := header[1] &^ maskedBit; size {
	case length16:
		return uint64(binary.BigEndian.Uint16(header[2:]))
	case length64:
		return binary.BigEndian.Uint64(header[2:])
	default:
		return uint64(size)
	}
}

func appendFrame(frames []byte, first byte, payload []byte) []byte {
	switch size := len(payload); {
	case size < length16:
		frames = append(frames, first, byte(size))
	case size <= math.MaxUint16:
		frames = binary.BigEndian.AppendUint16(append(frames, first, length16), uint16(size))
	default:
		frames = binary.BigEndian.AppendUint64(append(frames, first, length64), uint64(size))
	}
	return append(frames, payload...)
}

// frameScrubber reads a host's frames and scrubs each message, even if a secret is split between its fragments.
type frameScrubber struct {
	from    *bufio.Reader
	message secret.Stream
	// first is the first byte of the frame that is being read, and left is how much of its payload is to come.
	first   byte
	left    uint64
	pending []byte
}

func (f *frameScrubber) Read(buffer []byte) (int, error) {
	if len(f.pending) == 0 {
		if err := f.nextFragment(); err != nil {
			return 0, err
		}
	}
	count := copy(buffer, f.pending)
	f.pending = f.pending[count:]
	return count, nil
}

func (f *frameScrubber) nextFragment() error {
	if f.left == 0 {
		if err := f.readHeader(); err != nil {
			return err
		}
	}
	payload := make([]byte, min(f.left, maxFragment))
	if _, err := io.ReadFull(f.from, payload); err != nil {
		return err
	}
	first := f.first
	if f.left -= uint64(len(payload)); f.left > 0 {
		first, f.first = first&^finalBit, first&finalBit // the rest is a continuation
	}
	if first&controlBit != 0 { // it can come between the fragments of a message
		payload = []byte(f.message.Scrubber.Scrub(string(payload)))
		payload = payload[:min(len(payload), length16-1)]
	} else {
		payload = f.message.Next(payload, first&finalBit != 0)
	}
	f.pending = appendFrame(nil, first, payload)
	return nil
}

func (f *frameScrubber) readHeader() error {
	header, err := f.from.Peek(2)
	if err == nil {
		header, err = f.from.Peek(headerSize(header[1]))
	}
	if err != nil {
		return err
	}
	f.first, f.left = header[0], payloadSize(header)
	if f.first&reservedBits != 0 || header[1]&maskedBit != 0 || f.first&controlBit != 0 && f.left >= length16 {
		return errNotAFrame
	}
	_, err = f.from.Discard(len(header))
	return err
}

// frameChecker passes on a client's frames, which are masked, and fails at anything else.
type frameChecker struct {
	to     io.Writer
	header []byte
	// left is how much of the current frame's payload is to come.
	left uint64
}

func (f *frameChecker) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		if f.left > 0 {
			skipped := min(f.left, uint64(len(rest)))
			rest, f.left = rest[skipped:], f.left-skipped
			continue
		}
		f.header, rest = append(f.header, rest[0]), rest[1:]
		switch {
		case len(f.header) == 1:
			if f.header[0]&opcodeBits&^controlBit > 2 { // each kind of frame has three opcodes
				return 0, errNotAFrame
			}
		case f.header[1]&maskedBit == 0:
			return 0, errNotAFrame
		case len(f.header) == headerSize(f.header[1]):
			f.header, f.left = f.header[:0], payloadSize(f.header)
		}
	}
	return f.to.Write(data)
}
