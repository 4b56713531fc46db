package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/image"
	"github.com/lockrun/lockrun/internal/sys/display"
	"github.com/lockrun/lockrun/internal/sys/procfd"
	"github.com/lockrun/lockrun/internal/sys/stdio"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

func imageHandlers() map[string]func(*cli.Call) error {
	return map[string]func(*cli.Call) error{
		"pull": pullImage, "import": importImage, "export": exportImage, "ls": listImages, "rm": removeImages, "prune": pruneImages,
	}
}

func printStored(call *cli.Call, summary image.Summary) error {
	if call.Bool("quiet") {
		return printEither(call, summary, summary.ID)
	}
	return printEither(call, summary, summary.Name+" "+summary.ID)
}

func pullImage(call *cli.Call) error {
	summary, err := image.Pull(call.Operands[0], call.Value("platform"), !call.Bool("quiet"), events)
	if err != nil {
		return fmt.Errorf("pull %.300s: %w", call.Operands[0], err)
	}
	return printStored(call, summary)
}

func importImage(call *cli.Call) (err error) {
	from := os.Stdin
	if call.Operands[0] != "-" {
		if from, err = procfd.OpenFile(call.Operands[0], os.O_RDONLY, 0); err != nil {
			return fmt.Errorf("import %w", textfile.Plain(err))
		}
		defer from.Close()
	}
	if stdio.IsTerminal(int(from.Fd())) {
		return errors.New("import: stdin is a terminal; give a file, or pipe a tar in")
	}
	summary, err := image.Import(from, call.Operands[1], call.Value("ref"), call.Value("platform"), events)
	if err != nil {
		return fmt.Errorf("import %s: %w", from.Name(), err)
	}
	return printStored(call, summary)
}

func exportImage(call *cli.Call) (err error) {
	if len(call.Operands) == 2 && call.Value("output") != "" {
		return errors.New("export: give either FILE or --output")
	}
	switch path := cmp.Or(call.Value("output"), call.Operand(1, ""), "-"); {
	case path != "-":
		err = image.ExportFile(call.Operands[0], path)
	case stdio.IsTerminal(int(os.Stdout.Fd())):
		err = errors.New("stdout is a terminal; give a FILE, or redirect it")
	default:
		err = image.Export(call.Operands[0], os.Stdout)
	}
	if err != nil {
		return fmt.Errorf("export %.300s: %w", call.Operands[0], textfile.Plain(err))
	}
	return nil
}

func shortImageID(id string) string { return strings.TrimPrefix(id, "sha256:")[:image.ShortID] }

func listImages(call *cli.Call) error {
	list, err := image.List()
	if err != nil {
		return err
	}
	if call.Bool("json") {
		return printJSON(list)
	}
	table := newTable()
	if !call.Bool("quiet") {
		fmt.Fprintln(table, "NAME\tID\tPLATFORM\tCREATED\tSIZE")
	}
	seen := map[string]bool{}
	for _, s := range list {
		created := "-"
		if at, err := time.Parse(time.RFC3339, s.Created); err == nil {
			created = at.Format(time.DateOnly)
		}
		if !call.Bool("quiet") {
			fmt.Fprintf(table, "%s\t%s\t%.40s\t%s\t%s\n", cmp.Or(display.Printable(s.Name), "<none>"), shortImageID(s.ID),
				cmp.Or(display.Printable(s.Platform), "-"), created, units.BytesSize(float64(s.Size)))
		} else if !seen[s.ID] {
			fmt.Fprintln(table, shortImageID(s.ID))
		}
		seen[s.ID] = true
	}
	return table.Flush()
}

func removeImages(call *cli.Call) error {
	done := image.NewRemoval()
	var failures []string
	for _, ref := range call.Operands {
		if err := image.Remove(ref, done); err != nil && (!call.Bool("force") || !errors.Is(err, image.ErrNotStored)) {
			failures = append(failures, fmt.Sprintf("rm %.300s: %v", ref, err))
		}
	}
	if err := printRemoval(call, done); err != nil || failures == nil {
		return err
	}
	return errors.New(strings.Join(failures, "; "))
}

func pruneImages(call *cli.Call) error {
	done := image.NewRemoval()
	if err := image.Prune(call.Bool("all"), done); err != nil {
		return fmt.Errorf("prune: %w", err)
	}
	return printRemoval(call, done)
}

func printRemoval(call *cli.Call, done *image.Removal) error {
	if call.Bool("json") {
		return printJSON(done)
	}
	out := bufio.NewWriter(os.Stdout)
	for _, name := range done.Names {
		fmt.Fprintln(out, "untagged", display.Printable(name))
	}
	for _, id := range done.Images {
		fmt.Fprintln(out, "removed", id)
	}
	for _, id := range done.InUse {
		fmt.Fprintln(out, "kept", id, "(a sandbox or a box uses it)")
	}
	if done.Freed > 0 {
		fmt.Fprintln(out, "freed", units.BytesSize(float64(done.Freed)))
	}
	return out.Flush()
}
