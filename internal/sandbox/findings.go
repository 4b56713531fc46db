package sandbox

import (
	"os"
	"strings"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/sys/display"
)

// findingsFile, in a box's directory, has a line for each finding that no command was left to report.
const findingsFile = "findings"

func saveFindings(boxDir string, findings []event.Event) error {
	if len(findings) == 0 {
		return nil
	}
	var text strings.Builder
	for _, finding := range findings {
		text.WriteString(display.Printable(finding.Message()) + "\n")
	}
	return os.WriteFile(boxDir+"/"+findingsFile, []byte(text.String()), 0o600)
}

// ReportFindings tells the user, once, what a box's last processes had planted in its repository when it stopped.
func ReportFindings(boxDir string, events event.Sink) {
	text, err := os.ReadFile(boxDir + "/" + findingsFile)
	if err != nil || events == nil || os.Remove(boxDir+"/"+findingsFile) != nil {
		return
	}
	for line := range strings.Lines(string(text)) {
		events.Emit(event.Relayed{Text: strings.TrimSuffix(line, "\n")})
	}
}
