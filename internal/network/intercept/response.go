package intercept

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/lockrun/lockrun/internal/network/secret"
)

const (
	maxEncodings = 2
	// maxZstdWindow is the limit that RFC 9659 sets for HTTP.
	maxZstdWindow = 8 << 20
)

// askForScrubbable asks for a response in which a secret could be found.
func (x *exchange) askForScrubbable(r *http.Request) {
	r.Header.Set("Accept-Encoding", "identity")
	r.Header.Del("Grpc-Accept-Encoding")
	r.Header.Del("Connect-Accept-Encoding")
	r.Header.Del("Sec-Websocket-Extensions")
	x.widenRange(r)
}

// filterResponse makes a response safe for the sandbox, or fails.
func (x *exchange) filterResponse(response *http.Response) error {
	encodings := encodingsIn(response.Header, "Content-Encoding")
	response.Status = "" // the standard text takes its place
	scrubHeader(x.scrubber, response.Header)
	scrubHeader(x.scrubber, response.Trailer)
	switch {
	case response.StatusCode == http.StatusSwitchingProtocols:
		return x.filterWebSocket(response)
	case !x.Scope.HasSecrets():
		return nil
	case len(encodingsIn(response.Header, "Grpc-Encoding"))+len(encodingsIn(response.Header, "Connect-Content-Encoding")) > 0:
		return errEncoding
	}
	hasBody := response.Request.Method != http.MethodHead && response.ContentLength != 0 &&
		response.StatusCode != http.StatusNoContent && response.StatusCode != http.StatusNotModified
	body := &scrubbedBody{Reader: response.Body, raw: response.Body, response: response, stream: secret.Stream{Scrubber: x.scrubber}}
	response.Body, body.envelopes = body, envelopesOf(response.Header)
	if x.isPartial(response) {
		if len(encodings) > 0 || !x.scrubber.KeepsLength() {
			return errRange
		}
		return x.narrowRange(response)
	} else if !hasBody {
		return nil
	}
	if len(encodings) > maxEncodings {
		return errEncoding
	}
	for _, encoding := range slices.Backward(encodings) {
		open := decoderFor(encoding)
		if open == nil {
			return errEncoding
		}
		body.Reader = &lazyDecoder{encoded: body.Reader, open: open}
	}
	if len(encodings) > 0 || !x.scrubber.KeepsLength() {
		response.ContentLength = -1
		response.Header.Del("Content-Length")
		response.Header.Del("Content-Encoding")
	}
	return nil
}

const errEncoding withheldError = "its response is compressed in a way that the gate cannot search for secrets"

func encodingsIn(header http.Header, name string) (encodings []string) {
	for encoding := range strings.SplitSeq(strings.ToLower(strings.Join(header[name], ",")), ",") {
		if encoding = strings.TrimSpace(encoding); encoding != "" && encoding != "identity" {
			encodings = append(encodings, encoding)
		}
	}
	return encodings
}

func scrubHeader(scrubber secret.Scrubber, header http.Header) {
	if len(scrubber) == 0 {
		return
	}
	for name, values := range header {
		if scrubber.FindsInAnyCase(name) {
			delete(header, name)
		}
		for i, value := range values {
			values[i] = scrubber.Scrub(value)
		}
	}
}

// decoderFor returns nil for an unknown encoding.
func decoderFor(encoding string) func(*bufio.Reader) (io.Reader, error) {
	switch encoding {
	case "gzip", "x-gzip":
		return func(encoded *bufio.Reader) (io.Reader, error) { return gzip.NewReader(encoded) }
	case "deflate":
		return func(encoded *bufio.Reader) (io.Reader, error) {
			// Some servers leave out zlib's header, which names method 8 and is a multiple of 31.
			if start, _ := encoded.Peek(2); len(start) == 2 && (start[0]&0xf != 8 || (int(start[0])<<8|int(start[1]))%31 != 0) {
				return flate.NewReader(encoded), nil
			}
			return zlib.NewReader(encoded)
		}
	case "zstd":
		return func(encoded *bufio.Reader) (io.Reader, error) { // without concurrency it needs no Close
			return zstd.NewReader(encoded, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		}
	}
	return nil
}

// lazyDecoder reads nothing before it is read itself, so that a response's header does not wait for its body.
type lazyDecoder struct {
	encoded, decoded io.Reader
	open             func(*bufio.Reader) (io.Reader, error)
}

func (d *lazyDecoder) Read(buffer []byte) (int, error) {
	if d.decoded == nil {
		decoded, err := d.open(bufio.NewReader(d.encoded))
		if err != nil {
			return 0, err
		}
		d.decoded = decoded
	}
	return d.decoded.Read(buffer)
}

// scrubbedBody passes each piece of a body on as it arrives. If the body breaks off, what was held back is dropped.
type scrubbedBody struct {
	io.Reader
	raw       io.Closer
	response  *http.Response
	stream    secret.Stream
	envelopes *envelopes
	// pending did not fit in the last read's buffer, and err follows it.
	pending []byte
	err     error
}

func (b *scrubbedBody) Read(buffer []byte) (int, error) {
	for len(b.pending) == 0 && b.err == nil && len(buffer) > 0 {
		var count int
		count, b.err = b.Reader.Read(buffer)
		isLast := errors.Is(b.err, io.EOF)
		if b.envelopes != nil {
			endsMessage, err := b.envelopes.advance(buffer[:count])
			if err != nil {
				b.err = err
				break
			}
			isLast = isLast || endsMessage
		}
		b.pending = b.stream.Next(buffer[:count], isLast)
	}
	count := copy(buffer, b.pending) // if pending is a part of buffer, it fits
	if b.pending = b.pending[count:]; len(b.pending) > 0 {
		return count, nil
	}
	return count, b.err
}

// Close scrubs the trailers, which have arrived by then.
func (b *scrubbedBody) Close() error {
	err := b.raw.Close()
	scrubHeader(b.stream.Scrubber, b.response.Trailer)
	return err
}
