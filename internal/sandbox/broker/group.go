package broker

import (
	"slices"
	"sync"
)

// Group is the brokers of one sandbox, in which each command has a filter of its own.
type Group struct {
	mutex   sync.Mutex
	brokers []*Broker
}

// Start starts one more broker, and releases those whose commands have ended.
func (g *Group) Start(listener int, config Config) error {
	started, err := Start(listener, config)
	if err != nil {
		return err
	}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.brokers = append(slices.DeleteFunc(g.brokers, func(b *Broker) bool {
		select {
		case <-b.stopped:
			b.Stop()
			return true
		default:
			return false
		}
	}), started)
	return nil
}

// Stop stops every broker.
func (g *Group) Stop() {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	for _, b := range g.brokers {
		b.Stop()
	}
	g.brokers = nil
}
