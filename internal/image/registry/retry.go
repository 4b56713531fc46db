package registry

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/image/source"
)

const (
	attempts = 5
	// attemptsWhenAnswered is for a registry that answers with an error. Its pauses add up to the 50 s that Docker waits.
	attemptsWhenAnswered = 9
	firstPause           = 200 * time.Millisecond
	longestPause         = 5 * time.Minute
	// noticeablePause is the shortest that the user is told of.
	noticeablePause = time.Second
)

// permanentError is an error that is not worth a retry.
type permanentError struct{ error }

// noteRetryAfter reads that header, which has a number of seconds or a date.
func (r *Repository) noteRetryAfter(header http.Header) {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 31); err == nil {
		r.retryAfter.Store(new(time.Now().Add(time.Duration(seconds) * time.Second)))
	} else if date, err := http.ParseTime(text); err == nil {
		r.retryAfter.Store(&date)
	} else {
		r.retryAfter.Store(nil)
	}
}

func isRefused(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial" && errors.Is(failure, syscall.ECONNREFUSED)
}

func isTemporary(err error) bool {
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		return answer.StatusCode >= 500 || answer.StatusCode == http.StatusTooManyRequests || answer.StatusCode == http.StatusRequestTimeout
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return !lookup.IsNotFound
	}
	_, isFinal := errors.AsType[permanentError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !isFinal && !untrusted && !errors.Is(err, http.ErrSchemeMismatch) && !errors.Is(err, syscall.ENETUNREACH)
}

func (r *Repository) retry(try func() error) error {
	for attempt := 1; ; attempt++ {
		err := try()
		if err == nil {
			return nil
		}
		limit, pause := attempts, firstPause<<(attempt-1)
		if _, answered := errors.AsType[*transport.Error](err); answered {
			limit = attemptsWhenAnswered
			if asked := r.retryAfter.Load(); asked != nil {
				pause = max(firstPause, time.Until(*asked))
			}
		}
		switch {
		case !isTemporary(err) || r.ctx.Err() != nil:
			return cmp.Or(context.Cause(r.ctx), r.explain(err))
		case pause > longestPause:
			return fmt.Errorf("%w; it asks you to try again in %v", r.explain(err), pause.Round(time.Second))
		case attempt >= limit:
			return fmt.Errorf("%w (tried %d times)", r.explain(err), attempt)
		case pause.Round(time.Second) >= noticeablePause:
			r.events.Emit(event.WaitingForRegistry{Reason: r.explain(err).Error(), Pause: pause.Round(time.Second)})
		}
		select {
		case <-time.After(pause):
		case <-r.ctx.Done():
			return context.Cause(r.ctx)
		}
	}
}

// explain words an error for the user. It leaves URLs out, since those of a redirect hold signatures.
func (r *Repository) explain(err error) error {
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		var reasons []string
		for _, one := range answer.Errors {
			reasons = append(reasons, cmp.Or(one.Message, string(one.Code)))
		}
		text := fmt.Sprintf("%s answered %d: %.300s", r.ref.Registry, answer.StatusCode, cmp.Or(strings.Join(reasons, "; "), http.StatusText(answer.StatusCode)))
		switch denied := answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden; {
		case denied && r.anonymous:
			text += "; check the name, or log in with docker login or skopeo login"
		case denied:
			text += "; check the name, and the credentials that you have stored for it"
		case answer.StatusCode == http.StatusNotFound:
			return fmt.Errorf("%s; %w, so check the name and the tag", text, source.ErrNotFound)
		}
		return errors.New(text)
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%w; SSL_CERT_FILE names further authorities to trust", err)
	}
	if errors.Is(err, http.ErrSchemeMismatch) && !isLoopback(r.ref.Registry) {
		return fmt.Errorf("%s: %w", r.ref.Registry, errPlainHTTP)
	}
	return err
}
