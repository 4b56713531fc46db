package box

import (
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sandbox/store"
)

// statsAtOnce is how many boxes are measured together. Most of a measurement is a wait between two readings.
const statsAtOnce = 64

// Stats is what a box uses, as `lockrun box stats` shows it. A limit is nil if there is none.
type Stats struct {
	Name string `json:"name"`
	protocol.Usage
	MemoryLimit *int64   `json:"memory_limit_bytes"`
	CPUsLimit   *float64 `json:"cpus_limit"`
	PidsLimit   int64    `json:"pids_limit"`
	DiskLimit   int64    `json:"disk_limit_bytes"`
}

// MeasureAll measures the named boxes. With no name it measures all of the caller's, and tells events of those that it cannot.
func MeasureAll(names []string, events event.Sink) ([]Stats, error) {
	boxes, err := openAll(names)
	if err != nil {
		return nil, err
	}
	found, failures := make([]Stats, len(boxes)), make([]error, len(boxes))
	var measuring sync.WaitGroup
	places := make(chan struct{}, statsAtOnce)
	for i, b := range boxes {
		places <- struct{}{}
		measuring.Go(func() {
			found[i], failures[i] = b.measure()
			<-places
		})
	}
	measuring.Wait()
	for _, err := range failures {
		if err != nil && len(names) > 0 {
			return nil, err
		} else if err != nil && protocol.CodeOf(err) != protocol.NoSuchBox {
			events.Emit(event.Failure{Err: err})
		}
	}
	return slices.DeleteFunc(found, func(stats Stats) bool { return stats.Name == "" }), nil
}

func openAll(names []string) (boxes []*Box, err error) {
	if len(names) == 0 {
		return all()
	}
	for _, name := range names {
		b, err := Open(name)
		if err != nil {
			return nil, err
		}
		boxes = append(boxes, b)
	}
	return boxes, nil
}

// measure returns the zero Stats with an error.
func (b *Box) measure() (Stats, error) {
	if removed, err := b.removeIfExpired(); removed || err != nil {
		return Stats{}, errors.Join(err, protocol.NoSuchBoxError(b.Name))
	}
	_, p, err := b.dir.Read()
	if err != nil {
		return Stats{}, err
	}
	stats := Stats{Name: b.Name, PidsLimit: p.Pids, DiskLimit: p.Disk}
	if stats.Usage, err = b.usage(); err != nil {
		return Stats{}, err
	}
	if p.Memory > 0 {
		stats.MemoryLimit = &p.Memory
	}
	if p.CPUs > 0 {
		stats.CPUsLimit = &p.CPUs
	}
	return stats, nil
}

func (b *Box) usage() (usage protocol.Usage, err error) {
	reply, err := b.ask(protocol.VerbUsage, nil)
	if err == nil {
		err = json.Unmarshal([]byte(reply.Get(protocol.FieldStatus)), &usage)
	} else if status, statusErr := b.status(); statusErr == nil && status.State == protocol.StateStopped {
		usage.State = status.State
		usage.DiskBytes, err = (&store.Store{Dir: b.dir.Path}).Size()
	}
	return usage, err
}
