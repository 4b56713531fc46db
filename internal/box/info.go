package box

import (
	"encoding/json"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/sandbox"
)

// The states of a box.
const (
	Running = "running"
	Paused  = "paused"
	Stopped = "stopped"
	// Damaged: its record cannot be read.
	Damaged = "damaged"
)

// Status is what a keeper says of its box.
type Status struct {
	State string `json:"state"`
	// Pid is the keeper's, or 0.
	Pid int `json:"pid"`
	// Commands counts the commands, scripts and jobs that are running.
	Commands int              `json:"commands"`
	Workdir  string           `json:"workdir"`
	Enforced sandbox.Enforced `json:"enforced"`
	Degraded []string         `json:"degraded"`
	// Ports gives the host's address for each published port.
	Ports map[int]string `json:"ports"`
}

func stoppedStatus() Status {
	return Status{State: Stopped, Enforced: sandbox.Enforced{Isolation: "none", Limits: "none"}, Degraded: []string{}, Ports: map[int]string{}}
}

// Info is a box as `lockrun box inspect` shows it.
type Info struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	Status
	Error      string     `json:"error,omitempty"`
	Created    time.Time  `json:"created"`
	Expires    *time.Time `json:"expires"`
	Image      string     `json:"image"`
	ImageID    string     `json:"image_id"`
	AllowHosts []string   `json:"allow_hosts"`
	Snapshots  []string   `json:"snapshots"`
	// Policy is the text of a policy file.
	Policy string `json:"policy"`
	Dir    string `json:"dir"`
}

func (b *Box) status() (Status, error) {
	status := stoppedStatus()
	reply, err := b.ask("status", nil)
	if CodeOf(err) == IsStopped {
		return status, nil
	} else if err == nil {
		err = json.Unmarshal([]byte(reply.get("status")), &status)
	}
	return status, err
}

// Inspect describes the box.
func (b *Box) Inspect() (Info, error) {
	info := Info{Version: FormatVersion, Name: b.Name, Status: stoppedStatus(), Dir: b.dir, AllowHosts: []string{}, Snapshots: b.Snapshots()}
	if removed, err := b.removeIfExpired(); removed || err != nil {
		return info, errors.Join(err, b.isGone())
	}
	r, p, err := b.read()
	if err != nil {
		return info, err
	}
	if info.Status, err = b.status(); err != nil {
		return info, err
	}
	if !r.Expires.IsZero() {
		info.Expires = &r.Expires
	}
	if info.Workdir == "" {
		info.Workdir = p.Workdir
	}
	info.Created, info.Image, info.ImageID, info.AllowHosts = r.Created, p.Image, r.Image, append(info.AllowHosts, p.AllowHosts...)
	if !r.PassedByName { // any value may have come from the creator's environment
		for i, variable := range p.Env {
			p.Env[i], _, _ = strings.Cut(variable, "=")
		}
	}
	info.Policy, err = p.TOML()
	return info, err
}

// List describes each of the caller's boxes.
func List() ([]Info, error) {
	boxes, err := all()
	infos := []Info{}
	for _, b := range boxes {
		info, err := b.Inspect()
		if CodeOf(err) == NoSuchBox {
			continue
		} else if err != nil {
			info.State, info.Error = Damaged, err.Error()
		}
		infos = append(infos, info)
	}
	return infos, err
}

// Port returns an address of the host's that reaches a port, given as to --publish.
func (b *Box) Port(port string) (string, error) {
	reply, err := b.ask("port", fields{}.with("port", port))
	return reply.get("address"), err
}

// Allow replaces the box's --allow-host list, for good.
func (b *Box) Allow(hosts []string) error { return b.tell("allow", fields{}.with("host", hosts...)) }

// Address is one from [Box.Port], and its parts.
type Address struct {
	Address string `json:"address"`
	Host    string `json:"host"`
	Port    uint16 `json:"port"`
}

// DescribeAddress splits one.
func DescribeAddress(address string) Address {
	parsed, _ := netip.ParseAddrPort(address)
	return Address{address, parsed.Addr().String(), parsed.Port()}
}
