package lockrun

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Box is a sandbox that lasts between commands. lockrun keeps all of its state, so goroutines and processes may share one.
//
// A box outlives the program that made it. If that may be killed, give the box a TTL, or an IdleTimeout with OnIdle "remove".
type Box struct {
	client *Client
	name   string
	// owned is set if this value made the box.
	owned bool
}

// BoxInfo describes a box.
type BoxInfo struct {
	Name string `json:"name"`
	// State is "running", "paused" or "stopped". In a list it can also be "damaged", with an Error.
	State string `json:"state"`
	Error string `json:"error"`
	// Pid is that of the box's keeper, and Commands counts the commands and jobs that are running.
	Pid      int      `json:"pid"`
	Commands int      `json:"commands"`
	Workdir  string   `json:"workdir"`
	Enforced Enforced `json:"enforced"`
	Degraded []string `json:"degraded"`
	// Ports has the host's address for each published port.
	Ports   map[int]string    `json:"ports"`
	Labels  map[string]string `json:"labels"`
	Created time.Time         `json:"created"`
	// Expires is zero for a box without a TTL.
	Expires    time.Time `json:"expires"`
	Image      string    `json:"image"`
	ImageID    string    `json:"image_id"`
	AllowHosts []string  `json:"allow_hosts"`
	Snapshots  []string  `json:"snapshots"`
	// Policy is the text of a policy file.
	Policy string `json:"policy"`
	Dir    string `json:"dir"`
}

// Stats is what a box uses. A limit is 0 if there is none.
type Stats struct {
	Name             string  `json:"name"`
	State            string  `json:"state"`
	MemoryBytes      int64   `json:"memory_bytes"`
	MemoryLimitBytes int64   `json:"memory_limit_bytes"`
	CPUMillis        float64 `json:"cpu_ms"`
	// CPUPercent is 100 for one core.
	CPUPercent     float64 `json:"cpu_percent"`
	CPUsLimit      float64 `json:"cpus_limit"`
	Processes      int     `json:"processes"`
	PidsLimit      int     `json:"pids_limit"`
	DiskBytes      int64   `json:"disk_bytes"`
	DiskLimitBytes int64   `json:"disk_limit_bytes"`
}

// Collected is what [Client.CollectBoxes] removed.
type Collected struct {
	// Expired names the boxes that were past their TTL.
	Expired []string `json:"expired"`
	// Leftovers counts the directories that crashes had left.
	Leftovers int `json:"leftovers"`
}

// CreateBox makes a box and starts it. If name is "", the box gets a random one. [Box.Close] removes it.
func (c *Client) CreateBox(ctx context.Context, name string, options *BoxOptions) (*Box, error) {
	create := newCall("box create", options)
	if limit := orZero(options).MaxBoxes; limit != 0 {
		create.env = []string{"LOCKRUN_MAX_BOXES=" + strconv.Itoa(limit)}
	}
	boxes, err := c.makeBoxes(ctx, create, []string{name})
	if err != nil {
		return nil, err
	}
	return boxes[0], nil
}

// makeBoxes adds the names of the new boxes to a call that makes them. It chooses those that are "".
func (c *Client) makeBoxes(ctx context.Context, call call, names []string) (boxes []*Box, err error) {
	var chosen []string
	for _, name := range names {
		if name == "" {
			name = "box-" + strings.ToLower(rand.Text()[:12])
			chosen = append(chosen, name)
		}
		call.operands = append(call.operands, name)
		boxes = append(boxes, &Box{client: c, name: name, owned: true})
	}
	answer, err := c.do(ctx, call)
	if err == nil {
		return boxes, nil
	}
	if answer.outcome == nil { // the call broke off; its error matters more than one in clearing up
		ctx := context.WithoutCancel(ctx)
		if chosen != nil { // nobody else could find these
			_ = c.RemoveBoxes(ctx, chosen, &ForceOptions{Force: true})
		}
		_, _ = c.CollectBoxes(ctx)
	}
	return nil, err
}

// ExplainBox returns the policy that a box with these options would have, as the text of a policy file.
func (c *Client) ExplainBox(ctx context.Context, options *BoxOptions) (string, error) {
	text, err := c.output(ctx, newCall("box create", options, "explained").withFlags("--explain"))
	return string(text), err
}

// AttachBox returns a box that exists, in whatever state it is. [Box.Close] leaves it alone.
func (c *Client) AttachBox(ctx context.Context, name string) (*Box, error) {
	box := &Box{client: c, name: name}
	if _, err := box.Inspect(ctx); err != nil {
		return nil, err
	}
	return box, nil
}

// ListBoxes describes the boxes that have all of these labels, each of which is "KEY=VALUE" or "KEY".
func (c *Client) ListBoxes(ctx context.Context, labels ...string) ([]BoxInfo, error) {
	return report[[]BoxInfo](ctx, c, newCall("box ls", struct {
		Label []string `flag:"label"`
	}{labels}))
}

// Stats returns what the named boxes use, or with no name, what every box does.
func (c *Client) Stats(ctx context.Context, names ...string) ([]Stats, error) {
	return report[[]Stats](ctx, c, newCall("box stats", nil, names...))
}

// ForceOptions are those of a removal.
type ForceOptions struct {
	// Force ignores what is missing, and ends the commands of a box.
	Force bool `flag:"force"`
}

// RemoveBoxes removes boxes and their files.
func (c *Client) RemoveBoxes(ctx context.Context, names []string, options *ForceOptions) error {
	return c.tell(ctx, newCall("box rm", options, names...))
}

// CollectBoxes removes expired boxes, and what crashes left behind. It is `lockrun box gc`.
func (c *Client) CollectBoxes(ctx context.Context) (*Collected, error) {
	return report[*Collected](ctx, c, newCall("box gc", nil))
}

// Name returns the box's name.
func (b *Box) Name() string { return b.name }

// newCall returns the call of a verb whose first operand is the box.
func (b *Box) newCall(verb string, options any, operands ...string) call {
	return newCall("box "+verb, options, append([]string{b.name}, operands...)...)
}

// Close removes a box that came from [Client.CreateBox] or a fork, even if it is busy. It does nothing to one from [Client.AttachBox].
func (b *Box) Close() error {
	if !b.owned {
		return nil
	}
	return b.Destroy(context.Background(), &ForceOptions{Force: true})
}

// Destroy removes the box and its files. It is `lockrun box rm`, whereas [Box.Remove] removes a file.
func (b *Box) Destroy(ctx context.Context, options *ForceOptions) error {
	return b.client.RemoveBoxes(ctx, []string{b.name}, options)
}

// Inspect describes the box.
func (b *Box) Inspect(ctx context.Context) (*BoxInfo, error) {
	return report[*BoxInfo](ctx, b.client, b.newCall("inspect", nil))
}

// Stats returns what the box uses.
func (b *Box) Stats(ctx context.Context) (*Stats, error) {
	list, err := b.client.Stats(ctx, b.name)
	if err != nil {
		return nil, err
	}
	if len(list) != 1 {
		return nil, failure(fmt.Sprintf("lockrun reported on %d boxes, not on one", len(list)))
	}
	return &list[0], nil
}

// Update changes limits, lifetimes and labels at once, and shares from the next start.
func (b *Box) Update(ctx context.Context, options *UpdateOptions) (*BoxInfo, error) {
	return report[*BoxInfo](ctx, b.client, b.newCall("update", options))
}

// Start starts a stopped box.
func (b *Box) Start(ctx context.Context) error { return b.client.tell(ctx, b.newCall("start", nil)) }

// Stop ends the box's processes, and keeps its files.
func (b *Box) Stop(ctx context.Context) error { return b.client.tell(ctx, b.newCall("stop", nil)) }

// Pause freezes the box's processes and deadlines.
func (b *Box) Pause(ctx context.Context) error { return b.client.tell(ctx, b.newCall("pause", nil)) }

// Resume continues a paused box.
func (b *Box) Resume(ctx context.Context) error { return b.client.tell(ctx, b.newCall("resume", nil)) }
