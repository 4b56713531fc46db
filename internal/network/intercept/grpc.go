package intercept

import (
	"encoding/binary"
	"net/http"
	"strings"
)

// envelopes follows the messages in a body of gRPC, gRPC-Web or Connect. Each has a byte of flags and its size before it.
type envelopes struct {
	header []byte
	// left is how much of the current message is to come.
	left uint32
}

const (
	envelopeSize   = 5
	compressedFlag = 1
)

// envelopesOf returns nil for another kind of body.
func envelopesOf(header http.Header) *envelopes {
	kind := strings.ToLower(header.Get("Content-Type"))
	if strings.HasPrefix(kind, "application/connect+") || strings.HasPrefix(kind, "application/grpc") && !strings.Contains(kind, "-text") {
		return &envelopes{}
	}
	return nil
}

// advance reports whether the next piece of the body ends a message. It fails at a compressed one.
func (e *envelopes) advance(piece []byte) (endsMessage bool, err error) {
	for len(piece) > 0 {
		if e.left > 0 {
			skipped := min(e.left, uint32(len(piece)))
			piece, e.left = piece[skipped:], e.left-skipped
			continue
		}
		if e.header, piece = append(e.header, piece[0]), piece[1:]; e.header[0]&compressedFlag != 0 {
			return false, errEncoding
		} else if len(e.header) == envelopeSize {
			e.header, e.left = e.header[:0], binary.BigEndian.Uint32(e.header[1:])
		}
	}
	return e.left == 0 && len(e.header) == 0, nil
}
