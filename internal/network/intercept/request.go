package intercept

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/netlog"
	"github.com/lockrun/lockrun/internal/network/secret"
)

// In HTTP/1, a client that has gone cannot be told from one that has only stopped sending, until a write fails.
// Its request goes on for halfCloseLimit, or for exitLimit once the sandbox is gone.
const (
	halfCloseLimit = 5 * time.Minute
	exitLimit      = time.Second
)

// answerLimit is how long a client has to take an answer of the gate's own.
const answerLimit = 5 * time.Second

// exchange is one allowed request and its response.
type exchange struct {
	*session
	proxy httputil.ReverseProxy
	// host is the destination's name or address, whichever the client used.
	host  string
	entry netlog.Entry
	// scrubber is empty if the destination has no secret.
	scrubber secret.Scrubber
	// wanted is the range that the client asked for, if the host is asked for a wider one.
	wanted   *byteRange
	isLogged bool
}

// ServeHTTP judges a request, and forwards it if it is allowed.
func (s *session) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.handling.RLock()
	defer s.handling.RUnlock()
	release, isAdmitted := s.budget.admit(s.alive, r)
	if !isAdmitted {
		panic(http.ErrAbortHandler)
	}
	defer release()
	entry := netlog.Entry{Type: netlog.Request, Method: event.Clip(r.Method), Path: event.Clip(r.URL.EscapedPath())}
	host, refusal := s.Scope.judge(r)
	if refusal != nil {
		entry.Status, entry.Reason = http.StatusForbidden, refusal.Reason
		s.reports.Refuse(*refusal)
		s.reports.Log.Add(s.Scope.to, entry)
		answer(w, http.StatusForbidden, refusal)
		return
	}
	entry.Allowed = true
	x := &exchange{session: s, host: host, entry: entry}
	x.proxy = httputil.ReverseProxy{Rewrite: x.rewrite, Transport: x, ModifyResponse: x.accept, ErrorHandler: x.fail, BufferPool: &s.buffers}
	if r.ProtoMajor == 1 {
		ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
		defer cancel()
		defer context.AfterFunc(r.Context(), func() { s.cancelAfterHalfClose(ctx, cancel) })()
		r = r.WithContext(ctx)
		_ = http.NewResponseController(w).EnableFullDuplex()
	}
	w.Header()["Content-Type"] = nil // or the server would guess one where the host gave none
	x.proxy.ServeHTTP(w, r)
}

func (s *session) cancelAfterHalfClose(ctx context.Context, cancel func()) {
	select {
	case <-ctx.Done():
	case <-time.After(halfCloseLimit):
		cancel()
	case <-s.SandboxGone:
		time.AfterFunc(exitLimit, cancel)
	}
}

// answer returns once the client has the response, so that the request stays in the budget until then.
func answer(w http.ResponseWriter, status int, why event.Event) {
	text, controller := "lockrun: "+why.Message()+"\n", http.NewResponseController(w)
	_ = controller.SetWriteDeadline(time.Now().Add(answerLimit))
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	w.WriteHeader(status)
	_, _ = io.WriteString(w, text)
	_ = controller.Flush()
}

func (x *exchange) rewrite(r *httputil.ProxyRequest) {
	out := r.Out
	out.URL.Scheme, out.URL.Host, out.URL.User = "http", net.JoinHostPort(x.host, strconv.Itoa(int(x.Scope.to.Port))), nil
	if x.IsTLS {
		out.URL.Scheme = "https"
	}
	// A server may take another spelling of its name for another site. The port stays as it was, as it may be signed.
	if out.Host = out.URL.Host; !hasPort(r.In.Host) {
		out.Host = out.Host[:strings.LastIndexByte(out.Host, ':')]
	}
	// The proxy drops these, as a server's front end should. The gate stands in for the client.
	out.URL.RawQuery = r.In.URL.RawQuery
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, found := r.In.Header[name]; found {
			out.Header[name] = slices.Clone(values)
		}
	}
	if len(out.Trailer) > 0 && out.ContentLength < 0 {
		// With this encoding, the transport reads the body and the trailers in one goroutine.
		out.TransferEncoding, out.Body = []string{"chunked"}, &trailedBody{out.Body, r.In, out.Trailer}
	}
	limitUpgrade(out.Header)
	if x.Scope.HasSecrets() {
		x.addSecrets(out.Header)
		x.askForScrubbable(out)
	}
}

// trailedBody copies a request's trailers, which arrive after its body.
type trailedBody struct {
	io.ReadCloser
	from *http.Request
	to   http.Header
}

func (b *trailedBody) Read(buffer []byte) (int, error) {
	count, err := b.ReadCloser.Read(buffer)
	if err == io.EOF {
		for name := range b.to {
			b.to[name] = b.from.Trailer[name]
		}
	}
	return count, err
}

func hasPort(host string) bool {
	return strings.LastIndexByte(host, ':') > strings.LastIndexByte(host, ']')
}

// RoundTrip sends the request, and lets nothing of the response out unscrubbed.
func (x *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	transport := x.http1
	if r.ProtoMajor == 2 {
		transport = x.http2()
	}
	// This hook runs before the proxy's, which passes the same header on.
	r = r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
			scrubHeader(x.scrubber, http.Header(header))
			return nil
		},
	}))
	response, err := transport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	if err := x.filterResponse(response); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	return response, nil
}

func (x *exchange) accept(response *http.Response) error {
	if response.ContentLength != 0 { // gRPC needs the header of an empty response to end the stream itself
		x.proxy.FlushInterval = -1
	}
	x.log(response.StatusCode)
	return nil
}

// withheldError says why a response cannot be passed on, and quotes nothing of it.
type withheldError string

func (e withheldError) Error() string { return string(e) }

// fail words the error itself, since net/http quotes what the host sent.
func (x *exchange) fail(w http.ResponseWriter, r *http.Request, err error) {
	var cause error = withheldError("it closed the connection, or its answer is not valid HTTP")
	if failure, is := errors.AsType[dialError](err); is {
		cause = failure.error
	} else if withheld, is := errors.AsType[withheldError](err); is {
		cause = withheld
	}
	if cmp.Or(r.Context().Err(), x.alive.Err()) != nil {
		x.entry.Error = "the connection ended before the response"
		x.log(0)
		panic(http.ErrAbortHandler)
	}
	failure := event.RequestFailed{Destination: x.Scope.to.String(), Err: cause}
	x.reports.Fail.Emit(failure)
	x.entry.Error = cause.Error()
	x.log(http.StatusBadGateway)
	answer(w, http.StatusBadGateway, failure)
}

func (x *exchange) log(status int) {
	if !x.isLogged {
		x.isLogged, x.entry.Status = true, status
		x.reports.Log.Add(x.Scope.to, x.entry)
	}
}
