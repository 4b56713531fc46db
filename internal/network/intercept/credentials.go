package intercept

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/rule"
	"github.com/lockrun/lockrun/internal/network/secret"
)

// addSecrets puts the values in a request's headers, and prepares the scrubber for its response. A body is left
// alone: a host could store it, and give it back in a form that cannot be recognized.
func (x *exchange) addSecrets(header http.Header) {
	x.scrubber = x.basic.extend(x.Scope.secrets.Scrubber(), x.Scope.to)
	for name, values := range header {
		for i, value := range values {
			revealed, names := x.Scope.secrets.Reveal(value)
			var encoded basicCredential
			if names == nil && strings.HasSuffix(name, "Authorization") {
				encoded, names = revealInBasic(x.Scope.secrets, value)
				revealed = "Basic " + encoded.revealed
			}
			switch {
			case names == nil:
				continue
			case x.LeadsBack():
				x.reports.Fail.Emit(event.SecretLeadsBack{Name: names[0], Destination: x.Scope.to.String()})
				continue
			case !x.IsTLS && !x.StaysOnHost:
				x.reports.Fail.Emit(event.SecretNeedsTLS{Name: names[0], Destination: x.Scope.to.String()})
				continue
			case encoded.revealed != "":
				encoded.to = x.Scope.to
				x.basic.remember(encoded)
				x.scrubber = x.scrubber.With(encoded.revealed, encoded.masked)
			}
			x.BeforeSecret()
			values[i], x.entry.Secrets = revealed, append(x.entry.Secrets, names...)
		}
	}
	slices.Sort(x.entry.Secrets)
	x.entry.Secrets = slices.Compact(x.entry.Secrets)
}

// basicCredential is USER:PASSWORD in base64, with a secret's value and with its placeholder.
type basicCredential struct {
	revealed, masked string
	to               rule.Destination
}

// maxBasicLength leaves room for the longest secret, and bounds what the scrubber must search for.
const maxBasicLength = 24 << 10

func revealInBasic(secrets secret.Set, value string) (credential basicCredential, names []string) {
	scheme, encoded, _ := strings.Cut(value, " ")
	if !strings.EqualFold(scheme, "Basic") || len(encoded) > maxBasicLength {
		return credential, nil
	}
	masked, err := base64.RawStdEncoding.DecodeString(strings.Trim(encoded, " ="))
	if err != nil {
		return credential, nil
	}
	revealed, names := secrets.Reveal(string(masked))
	return basicCredential{revealed: base64.StdEncoding.EncodeToString([]byte(revealed)), masked: base64.StdEncoding.EncodeToString(masked)}, names
}

const maxBasicCredentials = 8

// basicCredentials are the latest that the gate has made. The scrubber finds a value in any base64 without them,
// but not the bits at its ends, so only with them does an echo decode to exactly what the client sent.
type basicCredentials struct {
	mutex  sync.Mutex
	latest []basicCredential
}

func (b *basicCredentials) remember(credential basicCredential) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if !slices.Contains(b.latest, credential) {
		b.latest = append(b.latest[max(0, len(b.latest)+1-maxBasicCredentials):], credential)
	}
}

func (b *basicCredentials) extend(scrubber secret.Scrubber, to rule.Destination) secret.Scrubber {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, credential := range b.latest {
		if credential.to == to {
			scrubber = scrubber.With(credential.revealed, credential.masked)
		}
	}
	return scrubber
}
