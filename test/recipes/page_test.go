package recipes

import (
	"regexp"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

const pagePath = "../../docs/recipes.md"

// coldBuild is the section that runs for only one user, since it compiles much of Go's library.
const coldBuild = "Keep a build cache warm"

// recipes has the test of each section of the page. Each takes its commands from [user.nextBlock].
var recipes = map[string]func(*user){
	"Run a test suite":         runTestSuite,
	coldBuild:                  keepCacheWarm,
	"Install packages":         installPackages,
	"Run a dev server":         runDevServer,
	"Work in a worktree":       workInWorktree,
	"Confine an MCP server":    confineMCPServer,
	"Run headless Chromium":    runChromium,
	"Playwright and Puppeteer": runPlaywright,
	"Run PostgreSQL":           runPostgreSQL,
	"Claude Code":              runClaude,
	"Codex":                    runCodex,
}

// codeBlocks returns the page's fenced blocks by the heading above them.
func codeBlocks(t *testing.T) map[string][]string {
	t.Helper()
	blocks, heading := map[string][]string{}, ""
	headingOrBlock := regexp.MustCompile("(?m)^#+ (.*)$|^```.*\n((?s:.*?))^```$")
	for _, match := range headingOrBlock.FindAllStringSubmatch(testbed.ReadFile(t, pagePath), -1) {
		if match[1] != "" {
			heading = match[1]
		} else {
			blocks[heading] = append(blocks[heading], match[2])
		}
	}
	return blocks
}

func TestRecipes(t *testing.T) {
	t.Parallel()
	blocks := codeBlocks(t)
	for heading := range blocks {
		if recipes[heading] == nil {
			t.Errorf("no test runs the commands under %q", heading)
		}
	}
	for heading, recipe := range recipes {
		t.Run(heading, func(t *testing.T) {
			uids := testUsers()
			if heading == coldBuild {
				uids = uids[:1]
			}
			forEachUser(t, uids, func(u *user) {
				u.blocks = blocks[heading]
				if recipe(u); len(u.blocks) > 0 {
					u.t.Errorf("the test did not run %q", u.blocks)
				}
			})
		})
	}
}

// nextBlock returns the next code block of the recipe's section.
func (u *user) nextBlock() string {
	u.t.Helper()
	if len(u.blocks) == 0 {
		u.t.Fatal("the section has fewer code blocks than its test runs")
	}
	block := u.blocks[0]
	u.blocks = u.blocks[1:]
	return block
}

// edited returns a block with one part replaced, to show what that part is for.
func (u *user) edited(block, part, replacement string) string {
	u.t.Helper()
	if !strings.Contains(block, part) {
		u.t.Fatalf("%q is no longer in %q", part, block)
	}
	return strings.ReplaceAll(block, part, replacement)
}
