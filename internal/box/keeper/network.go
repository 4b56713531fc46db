package keeper

import (
	"fmt"
	"slices"
	"time"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/network/rule"
	"github.com/lockrun/lockrun/internal/policy"
)

func (k *keeper) publish(port string) (protocol.Fields, error) {
	var address string
	err := k.life.unlessStopped(func(bool) (err error) {
		address, err = k.sandbox.Publish(port)
		return err
	})
	return protocol.Fields{}.With(protocol.FieldAddress, address), err
}

// unpublish also takes the port out of the policy, so that the next start leaves it closed.
func (k *keeper) unpublish(port string) error {
	return k.life.unlessStopped(func(bool) error {
		gate, err := k.sandbox.Gate()
		if err != nil {
			return err
		}
		closed, err := gate.Unpublish(port)
		if err != nil {
			return err
		}
		changed := *k.currentPolicy()
		changed.Publish = slices.DeleteFunc(slices.Clone(changed.Publish), func(value string) bool {
			stored, _ := rule.ParsePublication(value) // the box has started with it
			return slices.Contains(closed, stored)
		})
		if len(changed.Publish) == len(k.currentPolicy().Publish) {
			return nil
		}
		return k.recordNetwork(changed)
	})
}

func (k *keeper) allow(hosts []string) error {
	return k.life.unlessStopped(func(bool) error {
		gate, err := k.sandbox.Gate()
		if err != nil {
			return err
		}
		changed := *k.currentPolicy()
		changed.AllowHosts = nil
		for _, host := range hosts {
			if err := changed.Set("allow-host", host); err != nil {
				return fmt.Errorf("%q: %w", host, err)
			}
		}
		if err := gate.Allow(changed.AllowHosts); err != nil {
			return err
		}
		return k.recordNetwork(changed)
	})
}

// recordNetwork comes after the change to the gate, so that the network is cut even if the disk is full.
func (k *keeper) recordNetwork(changed policy.Policy) error {
	k.latestPolicy.Store(&changed)
	if err := k.dir.WritePolicy(changed); err != nil {
		return fmt.Errorf("the change applies only until the box stops: %w", err)
	}
	return nil
}

// lastTraffic is one of the [effects] of the lifecycle.
func (k *keeper) lastTraffic() time.Time {
	gate, err := k.sandbox.Gate()
	if err != nil {
		return time.Time{}
	}
	return gate.LastInboundTraffic()
}
