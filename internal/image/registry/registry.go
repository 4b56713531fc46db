// Package registry reads from a registry's repository.
//
// go-containerregistry logs in. The requests are made here and not by its
// remote package, so that every document has a size limit and a broken download resumes where it stopped.
package registry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/image/reference"
	"github.com/lockrun/lockrun/internal/image/source"
)

// Repository is a session with one repository. It implements [source.Blobs].
type Repository struct {
	ctx       context.Context
	client    *http.Client
	ref       reference.Reference
	url       string
	anonymous bool
	events    event.Sink
	// retryAfter is the time that the latest Retry-After header named, or nil if the latest failure had none.
	retryAfter atomic.Pointer[time.Time]
}

// Connect logs in, with Docker's or Podman's stored credentials if there are any. ctx ends the session.
func Connect(ctx context.Context, ref reference.Reference, events event.Sink) (*Repository, error) {
	var options []name.Option
	if isLoopback(ref.Registry) {
		options = append(options, name.Insecure)
	}
	host, err := name.NewRegistry(ref.Registry, options...)
	if err != nil {
		return nil, err
	}
	repository := host.Repo(ref.Repository)
	credentials, err := findCredentials(ref)
	if err != nil {
		return nil, fmt.Errorf("find the credentials for %s: %w", ref.Registry, err)
	}
	r := &Repository{ctx: ctx, ref: ref, events: events, anonymous: credentials == authn.Anonymous}
	r.url = "https://" + host.RegistryStr() + "/v2/" + ref.Repository // the login finds out the true scheme
	base := newTransport(ref.Registry, r.noteRetryAfter)
	return r, r.retry(func() error {
		loggedIn, err := transport.NewWithContext(ctx, host, credentials, base, []string{repository.Scope(transport.PullScope)})
		r.client = &http.Client{Transport: loggedIn}
		if isRefused(err) { // nothing is there, and the user should hear it at once
			return permanentError{fmt.Errorf("connect to %s: connection refused", ref.Registry)}
		}
		return err
	})
}

// Image fetches the manifest and the configuration. It also returns the digest of what the reference names.
func (r *Repository) Image(platform source.Platform) (*source.Image, string, error) {
	document, err := source.ReadDocument(r.OpenManifest(r.ref.Tag + r.ref.Digest))
	if err != nil {
		return nil, "", err
	}
	digest := source.Digest(document)
	if r.ref.Digest != "" && digest != r.ref.Digest {
		return nil, "", fmt.Errorf("manifest %s: wrong digest: its content has %s", r.ref.Digest, digest)
	}
	image, err := source.Resolve(r, document, platform)
	return image, digest, err
}

// OpenManifest takes a tag as well as a digest. It reads the whole manifest at once, since a tag can move between two tries.
func (r *Repository) OpenManifest(digest string) (io.ReadCloser, error) {
	accept := strings.Join([]string{source.OCIIndex, source.OCIManifest, source.DockerIndex, source.DockerManifest}, ", ")
	var document []byte
	err := r.retry(func() error {
		response, err := r.get("/manifests/"+digest, http.Header{"Accept": {accept}})
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		document, err = io.ReadAll(io.LimitReader(response.Body, source.MaxDocument+1))
		return err
	})
	return io.NopCloser(bytes.NewReader(document)), err
}

// OpenBlob starts its request on the first read.
func (r *Repository) OpenBlob(digest string) (io.ReadCloser, error) {
	return &download{from: r, path: "/blobs/" + digest}, nil
}

func (r *Repository) get(path string, header http.Header) (*http.Response, error) {
	request, err := http.NewRequestWithContext(r.ctx, http.MethodGet, r.url+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	response, err := r.client.Do(request)
	if err != nil {
		return nil, err
	}
	if err := transport.CheckError(response, http.StatusOK, http.StatusPartialContent); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	return response, nil
}

// download asks for the rest of a blob whenever the connection breaks.
type download struct {
	from   *Repository
	path   string
	body   io.ReadCloser
	offset int64
}

func (d *download) Read(buffer []byte) (n int, end error) {
	err := d.from.retry(func() (err error) {
		if d.body == nil {
			if err := d.request(); err != nil {
				return err
			}
		}
		n, err = d.body.Read(buffer)
		d.offset += int64(n)
		if err == nil || errors.Is(err, io.EOF) {
			end = err
			return nil
		}
		if _ = d.Close(); n > 0 {
			return nil
		}
		return err
	})
	return n, cmp.Or(err, end)
}

func (d *download) request() error {
	header := http.Header{}
	if d.offset > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", d.offset))
	}
	response, err := d.from.get(d.path, header)
	if err != nil {
		return err
	}
	if response.StatusCode == http.StatusOK { // the registry starts over
		if _, err := io.CopyN(io.Discard, response.Body, d.offset); err != nil {
			_ = response.Body.Close()
			return err
		}
	}
	d.body = response.Body
	return nil
}

func (d *download) Close() error {
	if d.body != nil {
		_ = d.body.Close()
	}
	d.body = nil
	return nil
}
