package sandbox

import (
	"fmt"
	"slices"
	"sync"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/network/gate"
	"github.com/lockrun/lockrun/internal/network/rule"
	"github.com/lockrun/lockrun/internal/rootfs"
)

// maxRefusals bounds the result's list.
const maxRefusals = 1000

// refusals gathers the destinations that the gate turned down.
type refusals struct {
	mutex sync.Mutex
	list  []gate.Refusal
}

// add reports whether the refusal is new.
func (r *refusals) add(refusal gate.Refusal) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if len(r.list) == maxRefusals || slices.Contains(r.list, refusal) {
		return false
	}
	r.list = append(r.list, refusal)
	return true
}

func (r *refusals) all() []gate.Refusal {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return append([]gate.Refusal{}, r.list...)
}

// usesGate reports whether anything may pass between the sandbox's private network and the host's.
func (s *sandbox) usesGate() bool { return len(s.policy.AllowHosts)+len(s.policy.Publish) > 0 }

func (s *sandbox) gateConfig() gate.Config {
	config := gate.Config{Allow: s.policy.AllowHosts, Publish: s.policy.Publish, Changeable: s.store.lasting, Refused: s.refused, Failed: func(line string) { s.say.Emit(event.Line(line)) }}
	if s.unreachable != nil {
		config.Failed = s.unreachable
	}
	return config
}

// forgetRefusals lets each destination be reported once more.
func (s *sandbox) forgetRefusals() {
	if s.gate != nil {
		s.gate.Forget()
	} else if h, ok := s.isolation.(*onHost); ok && s.usesGate() {
		h.network.Forget()
	}
}

// openGate also names each host port that was left for the kernel to pick.
func (s *sandbox) openGate() (err error) {
	if s.gate, err = gate.Open(s.gateConfig()); err != nil {
		return err
	}
	for _, value := range s.policy.Publish {
		if wanted, _ := rule.ParsePublication(value); wanted.Host.Port() == 0 {
			address, _ := s.gate.Publish(value) // it is bound already
			s.say.Emit(event.Line(fmt.Sprintf("port %d is published at %s", wanted.Port, address)))
		}
	}
	return nil
}

// gateFiles warns where a shared path would stand in for one of them.
func (s *sandbox) gateFiles() []rootfs.File {
	files := s.gate.Files()
	for _, file := range files {
		if cover := s.view.Covering(file.Path); cover != nil && len(s.policy.AllowHosts) > 0 {
			s.say.Emit(event.Line(fmt.Sprintf("allowed names may not resolve: %s covers the %s that --allow-host needs", cover.Dest, file.Path)))
		}
	}
	return files
}
