package box

import (
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/lockrun/lockrun/internal/box/boxdir"
	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/policy"
)

// Info is a box as `lockrun box inspect` shows it.
type Info struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	protocol.Status
	Error      string            `json:"error,omitempty"`
	Created    time.Time         `json:"created"`
	Expires    *time.Time        `json:"expires"`
	Image      string            `json:"image"`
	ImageID    string            `json:"image_id"`
	AllowHosts []string          `json:"allow_hosts"`
	Labels     map[string]string `json:"labels"`
	Snapshots  []string          `json:"snapshots"`
	// Policy is the text of a policy file.
	Policy string `json:"policy"`
	Dir    string `json:"dir"`
}

func (b *Box) status() (protocol.Status, error) {
	status := protocol.StoppedStatus()
	reply, err := b.ask(protocol.VerbStatus, nil)
	if isStopped(err) {
		return status, nil
	} else if err == nil {
		err = json.Unmarshal([]byte(reply.Get(protocol.FieldStatus)), &status)
	}
	return status, err
}

// Inspect describes the box.
func (b *Box) Inspect() (Info, error) {
	info := Info{
		Version: boxdir.FormatVersion, Name: b.Name, Status: protocol.StoppedStatus(), Dir: b.dir.Path,
		AllowHosts: []string{}, Labels: map[string]string{}, Snapshots: b.Snapshots(),
	}
	if removed, err := b.removeIfExpired(); removed || err != nil {
		return info, errors.Join(err, protocol.NoSuchBoxError(b.Name))
	}
	r, p, err := b.dir.Read()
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
	maps.Copy(info.Labels, p.Labels)
	if !r.PassedByName { // any value may have come from the creator's environment
		for i, variable := range p.Env {
			p.Env[i], _, _ = strings.Cut(variable, "=")
		}
	}
	info.Policy, err = p.TOML()
	return info, err
}

// List describes each of the caller's boxes that has the labels, as [policy.HasLabels] takes them.
func List(labels []string) ([]Info, error) {
	boxes, err := all()
	infos := []Info{}
	for _, b := range boxes {
		info, err := b.Inspect()
		if protocol.CodeOf(err) == protocol.NoSuchBox {
			continue
		} else if err != nil {
			info.State, info.Error = protocol.StateDamaged, err.Error()
		}
		if policy.HasLabels(info.Labels, labels) {
			infos = append(infos, info)
		}
	}
	return infos, err
}
