package keeper

import (
	"strings"

	"github.com/lockrun/lockrun/internal/event"
)

// killer goes once Blame takes an event.
func killer(cause event.Event) string {
	return strings.TrimPrefix(cause.Message(), "the command was killed ")
}
