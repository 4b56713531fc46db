package integration

import (
	"os"
	"testing"

	"github.com/lockrun/lockrun/test/testbed"
)

func TestLinkToASharedFileCannotBeReplaced(t *testing.T) {
	if lacksNamespaces() {
		t.Skip("needs namespaces")
	}
	c := newCaller(t)
	file, link := c.write(c.home+"/dotfiles/vimrc", "old\n"), c.home+"/.vimrc"
	testbed.Must(t, os.Symlink("dotfiles/vimrc", link))
	const script = "echo more >> ~/.vimrc; readlink ~/.vimrc; sed -i s/old/new/ ~/.vimrc"
	c.inside(script, "-w", link).hasStdout("dotfiles/vimrc\n").fails("busy")
	b := c.newBox("-w", link)
	b.do("stop").exits(0)
	b.do("start").exits(0)
	b.exec(script).hasStdout("dotfiles/vimrc\n").fails("busy")
	c.wantFile(file, "old\nmore\nmore\n")
}
