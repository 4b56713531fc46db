package gate

import "github.com/lockrun/lockrun/internal/event"

func (c Config) sink() event.Sink {
	if c.Events != nil {
		return c.Events
	}
	return func(e event.Event) {
		if refusal, ok := e.(event.Refusal); ok && c.Refused != nil {
			c.Refused(refusal)
		} else if !ok && c.Failed != nil {
			c.Failed(e.Message())
		}
	}
}
