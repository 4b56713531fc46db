package box

import (
	"maps"
	"os"
	"slices"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/network/secret"
)

// readSecrets returns NAME=VALUE for each of a box's secrets, from an environment.
func readSecrets(r boxdir.Record, environ []string) ([]string, error) {
	secrets, err := secret.Read(slices.Sorted(maps.Keys(r.Placeholders)), environ, r.Placeholders)
	return secrets.Values(), err
}

// currentSecrets returns the values that the box is running with, or the caller's if it is stopped.
func (b *Box) currentSecrets() ([]string, error) {
	r, err := b.dir.ReadRecord()
	if err != nil || len(r.Placeholders) == 0 {
		return nil, err
	}
	reply, err := b.ask(protocol.VerbSecrets, nil)
	if isStopped(err) {
		return readSecrets(r, os.Environ())
	}
	return reply.All(protocol.FieldSecret), err
}
