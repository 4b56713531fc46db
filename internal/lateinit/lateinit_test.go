package lateinit

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestNothingUsesAHeldLibraryUnawares(t *testing.T) {
	const module = "github.com/lockrun/lockrun/"
	source, err := os.ReadFile("lateinit.go")
	if err != nil {
		t.Fatal(err)
	}
	var variables, libraries []string
	for _, match := range regexp.MustCompile(`linkname (\w+) (\S+)\.\.inittask`).FindAllStringSubmatch(string(source), -1) {
		variables, libraries = append(variables, "&"+match[1]), append(libraries, match[2])
	}
	if list := "{" + strings.Join(variables, ", ") + "}"; !strings.Contains(string(source), list) {
		t.Errorf("Hold's list is not %s", list)
	}

	listing, err := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"cmd/lockrun").Output()
	if err != nil {
		t.Fatal(err)
	}
	found := 0
	for line := range strings.Lines(string(listing)) {
		words := strings.Fields(line)
		importer, imports := words[0], words[1:]
		place := slices.Index(libraries, importer)
		if place >= 0 {
			found++
		}
		callsRun := strings.HasPrefix(importer, module) && slices.Contains(imports, module+"internal/lateinit")
		for i, library := range libraries {
			if slices.Contains(imports, library) && place < i && !callsRun {
				t.Errorf("%s imports %s, so it must be held after it, or call lateinit.Run", importer, library)
			}
		}
	}
	if found != len(libraries) {
		t.Errorf("lockrun uses only %d of %q", found, libraries)
	}
}
