package box

import (
	"io"

	"github.com/lockrun/lockrun/internal/box/keeper"
	"github.com/lockrun/lockrun/internal/box/protocol"
)

// These names go once cmd/lockrun has the new ones.
const (
	KeeperFlag = keeper.Flag
	NoSuchBox  = string(protocol.NoSuchBox)
)

// Keep gives way to [keeper.Run].
func Keep(dir string) error { return keeper.Run(dir) }

// CodeOf gives way to [protocol.CodeOf].
func CodeOf(err error) string { return string(protocol.CodeOf(err)) }

// Logs gives way to [Box.CopyLog].
func (b *Box) Logs(id string, follow bool, stdout, stderr io.Writer) (string, error) {
	loss, err := b.CopyLog(id, follow, stdout, stderr)
	if loss == nil {
		return "", err
	}
	return loss.Message(), err
}
