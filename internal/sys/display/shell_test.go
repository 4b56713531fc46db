package display

import (
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"
)

func TestShellReadsQuotedTextBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	pieces := strings.Split("a|/|'|\"|\\|$(id)|`| |\n|\x1b|\xff|é|\u202e|*|~|!|=|#|;|7", "|")
	script, want := `printf '%s\0'`, ""
	for range 500 {
		text := ""
		for range random.IntN(6) {
			text += pieces[random.IntN(len(pieces))]
		}
		script, want = script+" "+QuoteShell(text), want+text+"\x00"
	}
	if Printable(script) != script {
		t.Errorf("not printable: %q", script)
	}
	if got, err := exec.Command("bash", "-c", script).Output(); err != nil || string(got) != want {
		t.Errorf("bash read %q (%v), want %q", got, err, want)
	}
}
