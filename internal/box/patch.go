package box

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/lockrun/lockrun/internal/changes"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/image"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Patch writes the changes as a unified diff. If dir is not /, the patch has only the changes at or beneath it
// in the layer that holds it, with paths relative to that layer's top.
func (b *Box) Patch(dir string, out io.Writer) error {
	// The patch goes to a file first, so that a slow reader does not keep the box frozen.
	patch, err := os.Create(unfinishedPath(b.dir.Path))
	if err != nil {
		return textfile.Plain(err)
	}
	defer patch.Close()
	_ = os.Remove(patch.Name())
	err = b.withLayers(func(layers []layer, _ *image.Image) error {
		var tops []string
		holder := ""
		for _, l := range layers {
			if tops = append(tops, l.Inside); hostpath.Within(dir, l.Inside) && len(l.Inside) > len(holder) {
				holder = l.Inside
			}
		}
		if dir != "/" && holder == "" {
			return fmt.Errorf("a patch is for the whole box, or for a path in one of: %s", strings.Join(tops, ", "))
		}
		return b.whileFrozen(func() (err error) {
			spool := &boundedWriter{patch, maxPatch}
			for _, l := range layers {
				if dir == "/" {
					l.tree.Prefix = l.Inside[1:]
				} else {
					l.tree.Part = strings.TrimPrefix(strings.TrimPrefix(dir, holder), "/")
				}
				if dir == "/" || l.Inside == holder {
					err = errors.Join(err, changes.Patch(spool, l.tree))
				}
			}
			return err
		})
	})
	if err == nil {
		_, err = io.Copy(changes.EscapeForTerminal(out), io.NewSectionReader(patch, 0, 1<<62))
	}
	return err
}

// maxPatch bounds how much of the host's disk a patch takes. A patch shows a file once for each hard link,
// and those cost the box next to nothing.
const maxPatch = 1 << 30

type boundedWriter struct {
	to   io.Writer
	left int
}

func (w *boundedWriter) Write(data []byte) (int, error) {
	if w.left -= len(data); w.left < 0 {
		return 0, fmt.Errorf("the patch is larger than the limit of %d GiB", maxPatch>>30)
	}
	return w.to.Write(data)
}
