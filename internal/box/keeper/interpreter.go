package keeper

import (
	"errors"

	"github.com/lockrun/lockrun/internal/box/protocol"
)

// interpreter is the box's lasting Python.
type interpreter struct{}

func (k *keeper) runCode(*protocol.Conn, protocol.Message) (protocol.Fields, error) {
	return nil, errors.ErrUnsupported
}
