package intercept

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
)

// A client could fetch an echo in ranges that are each too short to recognize. So the host is asked for a margin on
// both sides, which holds any secret that the range touches, and the margins are cut off after scrubbing.

const errRange withheldError = "it sent a part of a response, which the gate cannot search for secrets"

// byteRange is first-last, where last may be openEnd. If suffix is set, it is that many bytes at the end instead.
type byteRange struct{ first, last, suffix int64 }

// openEnd leaves room to add a margin.
const openEnd = math.MaxInt64 / 2

// parseRange reads the value of a Range header that has a single range.
func parseRange(value string) (r byteRange, ok bool) {
	value, isBytes := strings.CutPrefix(value, "bytes=")
	from, to, hasDash := strings.Cut(value, "-")
	first, firstErr := strconv.ParseUint(from, 10, 61)
	last, lastErr := strconv.ParseUint(to, 10, 61)
	switch {
	case !isBytes || !hasDash:
		return r, false
	case from == "":
		return byteRange{suffix: int64(last)}, lastErr == nil && last > 0
	case to == "":
		return byteRange{first: int64(first), last: openEnd}, firstErr == nil
	}
	return byteRange{first: int64(first), last: int64(last)}, firstErr == nil && lastErr == nil && first <= last
}

func (r byteRange) String() string {
	switch {
	case r.suffix > 0:
		return fmt.Sprintf("bytes=-%d", r.suffix)
	case r.last >= openEnd:
		return fmt.Sprintf("bytes=%d-", r.first)
	}
	return fmt.Sprintf("bytes=%d-%d", r.first, r.last)
}

func (r byteRange) widened(margin int64) byteRange {
	if r.suffix > 0 {
		return byteRange{suffix: r.suffix + margin}
	}
	return byteRange{first: max(0, r.first-margin), last: r.last + margin}
}

// within returns the range's offsets in a body of some size.
func (r byteRange) within(size int64) (first, last int64) {
	if r.suffix > 0 {
		return max(0, size-r.suffix), size - 1
	}
	return r.first, min(r.last, size-1)
}

// widenRange asks for the whole body where it cannot add margins. HTTP lets any server answer so.
func (x *exchange) widenRange(r *http.Request) {
	asked := strings.ToLower(strings.Join(r.Header["Range"], ","))
	if !strings.Contains(asked, "bytes") { // some APIs number their rows so
		return
	}
	wanted, isSingle := parseRange(asked)
	r.Header.Del("Range")
	if isSingle && x.scrubber.KeepsLength() {
		x.wanted = &wanted
		r.Header.Set("Range", wanted.widened(int64(x.scrubber.Longest())).String())
	}
}

// isPartial reports whether a response may have only some of a body's bytes.
func (x *exchange) isPartial(response *http.Response) bool {
	contentRange := strings.ToLower(response.Header.Get("Content-Range"))
	if response.StatusCode == http.StatusPartialContent {
		return x.wanted != nil || contentRange == "" || strings.Contains(contentRange, "bytes")
	}
	return response.StatusCode == http.StatusOK && x.wanted != nil && contentRange != ""
}

// narrowRange turns a scrubbed part into the one that the client asked for.
func (x *exchange) narrowRange(response *http.Response) error {
	var gotFirst, gotLast, size int64
	if _, err := fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-%d/%d", &gotFirst, &gotLast, &size); err != nil || x.wanted == nil {
		return errRange
	}
	first, last := x.wanted.within(size)
	margin := int64(x.scrubber.Longest())
	if gotLast < size-1 { // a host may send less than it was asked for
		last = min(last, gotLast-margin)
	}
	contentRange := fmt.Sprintf("bytes %d-%d/%d", first, last, size)
	response.StatusCode = http.StatusPartialContent
	switch {
	case first >= size:
		response.StatusCode, contentRange, first, last = http.StatusRequestedRangeNotSatisfiable, fmt.Sprintf("bytes */%d", size), gotFirst, gotFirst-1
	case gotFirst < 0 || gotFirst > max(0, first-margin) || last < first:
		return errRange
	}
	response.ContentLength = last - first + 1
	response.Header.Set("Content-Range", contentRange)
	response.Header.Set("Content-Length", strconv.FormatInt(response.ContentLength, 10))
	response.Body = &section{ReadCloser: response.Body, skip: first - gotFirst, left: response.ContentLength}
	return nil
}

// section is a part of a body.
type section struct {
	io.ReadCloser
	skip, left int64
}

func (s *section) Read(buffer []byte) (int, error) {
	if s.left == 0 {
		_, _ = io.CopyN(io.Discard, s.ReadCloser, 2*maxBasicLength) // the margin, so that the connection can be used again
		return 0, io.EOF
	}
	if _, err := io.CopyN(io.Discard, s.ReadCloser, s.skip); err != nil {
		return 0, err
	}
	count, err := s.ReadCloser.Read(buffer[:min(int64(len(buffer)), s.left)])
	s.skip, s.left = 0, s.left-int64(count)
	return count, err
}
