package protocol

// Requests that manage a running box. A stopped one refuses both.
const (
	// VerbUpdate replaces the box's policy with FieldPolicy, apart from what VerbAllow and VerbUnpublish change, and its pinned
	// paths with FieldPins. With FieldNewTTL, the policy's --ttl counts from now.
	VerbUpdate Verb = "update"
	// VerbUsage gets a [Usage] in FieldStatus. Like VerbStatus, it does not count as activity.
	VerbUsage Verb = "stats"
)

// The fields of [VerbUpdate].
const (
	// FieldPolicy is the text of a policy file.
	FieldPolicy Field = "policy"
	// FieldPins is a JSON object.
	FieldPins   Field = "pins"
	FieldNewTTL Field = "new-ttl"
)

// Usage is what a box uses.
type Usage struct {
	State       State `json:"state"`
	MemoryBytes int64 `json:"memory_bytes"`
	// CPUMillis is the CPU time since the box started. CPUPercent is the present use, where 100 is one processor.
	CPUMillis  float64 `json:"cpu_ms"`
	CPUPercent float64 `json:"cpu_percent"`
	Processes  int     `json:"processes"`
	DiskBytes  int64   `json:"disk_bytes"`
}
