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
)

const (
	attempts     = 5
	firstPause   = 200 * time.Millisecond
	longestPause = 30 * time.Second
)

// permanentError is an error that is not worth a retry.
type permanentError struct{ error }

// retryAfterError is an error for which the registry sent a Retry-After header.
type retryAfterError struct {
	error
	pause time.Duration
}

func (d retryAfterError) Unwrap() error { return d.error }

func withDelay(err error, retryAfter string) error {
	seconds, _ := strconv.ParseUint(retryAfter, 10, 31)
	return retryAfterError{err, time.Duration(seconds) * time.Second}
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
		asked, _ := errors.AsType[retryAfterError](err)
		switch {
		case !isTemporary(err) || asked.pause > longestPause:
			return r.explain(err)
		case attempt == attempts:
			return fmt.Errorf("%w (tried %d times)", r.explain(err), attempts)
		}
		select {
		case <-time.After(max(firstPause<<(attempt-1), asked.pause)):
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
			text += "; it was not found, so check the name and the tag"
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
