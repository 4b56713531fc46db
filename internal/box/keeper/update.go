package keeper

import (
	"encoding/json"
	"math"
	"time"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sandbox/result"
)

// update answers [protocol.VerbUpdate]. The caller has checked the shares, which the running sandbox does not take.
func (k *keeper) update(request protocol.Message, events event.Sink) error {
	changed, err := policy.ReadText([]byte(request.Get(protocol.FieldPolicy)))
	if err != nil {
		return err
	}
	var pins map[string]string
	if err := json.Unmarshal([]byte(request.Get(protocol.FieldPins)), &pins); err != nil {
		return err
	}
	return k.life.update(changed, request.Has(protocol.FieldNewTTL), func(expires time.Time) (err error) {
		current, record := k.currentPolicy(), k.record
		changed.AllowHosts, changed.Publish = current.AllowHosts, current.Publish // they may have changed since the caller read them
		record.Paths, record.Expires = pins, expires
		save := func() error { return k.dir.Update(k.record, record, changed) }
		if changed.HasLimitsOf(*current) && changed.HasSharesOf(*current) {
			err = save()
		} else {
			err = k.sandbox.ChangeLimits(changed, save, events)
		}
		if err == nil {
			k.record = record
			k.latestPolicy.Store(&changed)
		}
		return err
	})
}

// usage answers [protocol.VerbUsage]. It holds no lock meanwhile, since a slow walk must not delay a pause or a stop.
func (k *keeper) usage() (protocol.Fields, error) {
	state, _ := k.life.state()
	if state == protocol.StateStopped {
		return nil, protocol.StoppedError(k.dir.Name)
	}
	used := k.sandbox.Usage()
	text, err := json.Marshal(protocol.Usage{
		State: state, MemoryBytes: used.Memory, Processes: used.Processes, DiskBytes: used.Disk,
		CPUMillis: result.Millis(used.CPUTime), CPUPercent: math.Round(used.CPUs*1000) / 10,
	})
	return protocol.Fields{}.With(protocol.FieldStatus, string(text)), err
}
