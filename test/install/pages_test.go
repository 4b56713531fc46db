package install_test

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func anchors(t *testing.T, page string) (found []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(testbed.ReadFile(t, page), -1) {
		found = append(found, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return found
}

func TestInstalledPagesHaveNoBrokenLink(t *testing.T) {
	t.Parallel()
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	pages := []string{installed(t) + "/share/doc/lockrun/README.md"}
	for i := 0; i < len(pages); i++ {
		for _, match := range link.FindAllStringSubmatch(testbed.ReadFile(t, pages[i]), -1) {
			target, anchor := pages[i], match[2]
			if strings.HasSuffix(match[1], ".go") {
				continue // The source is not installed.
			} else if match[1] != "" {
				target = filepath.Join(filepath.Dir(target), match[1])
			}
			if !exists(target) || anchor != "" && !slices.Contains(anchors(t, target), anchor) {
				t.Errorf("%s: %s leads nowhere", pages[i], match[0])
			} else if strings.HasSuffix(target, ".md") && !slices.Contains(pages, target) {
				pages = append(pages, target)
			}
		}
	}
	if len(pages) < 10 {
		t.Errorf("the links were misread: %q", pages)
	}
}

func TestHelpShowsASwitchWithoutAValue(t *testing.T) {
	t.Parallel()
	for command, flag := range map[string]string{"box exec --help": "--detach", "image ls --help": "--quiet", "help": "--debug", "help run": "--keep"} {
		if outcome := testbed.Run(t, testbed.Lockrun(t, strings.Fields(command)...)); !strings.Contains(outcome.Stdout, flag+"  ") {
			t.Errorf("%s: %v", command, outcome)
		}
	}
}
