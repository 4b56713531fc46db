package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"

	"github.com/lockrun/lockrun/internal/image"
	"github.com/lockrun/lockrun/internal/sandbox/result"
	"github.com/lockrun/lockrun/internal/sys/stdio"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// imageOptions has the flags of all the verbs.
type imageOptions struct {
	json, quiet, all, force bool
	platform, ref, output   string
}

type imageVerb struct {
	name, operands, does string
	least, most          int
	flags                []string
	run                  func(imageOptions, []string) error
}

func imageVerbs() []imageVerb {
	return []imageVerb{
		{"pull", "NAME", "fetch an image from its registry, or update it", 1, 1, []string{"platform", "quiet", "json"}, pullImage},
		{"import", "SOURCE NAME", "store an OCI layout, a docker save archive or a rootfs tar; - is stdin", 2, 2,
			[]string{"ref", "platform", "quiet", "json"}, importImage},
		{"export", "NAME [FILE]", "write a tar for docker load, skopeo or umoci, by default to stdout", 1, 2, []string{"output"}, exportImage},
		{"ls", "", "list the stored images", 0, 0, []string{"quiet", "json"}, listImages},
		{"rm", "NAME...", "remove names, and each image that loses its last one", 1, math.MaxInt, []string{"force", "json"}, removeImages},
		{"prune", "", "remove the images without a name, and what no image needs", 0, 0, []string{"all", "force", "json"}, pruneImages},
	}
}

func (v imageVerb) flagSet(o *imageOptions) *pflag.FlagSet {
	all, flags := newFlagSet(""), newFlagSet(v.name)
	all.BoolVar(&o.json, "json", false, "report as JSON")
	all.BoolVarP(&o.quiet, "quiet", "q", false, "print only IDs")
	all.BoolVarP(&o.all, "all", "a", false, "also remove named images that nothing uses")
	all.BoolVarP(&o.force, "force", "f", false, "take no missing image for an error")
	all.StringVar(&o.platform, "platform", "", "take the image for `linux/ARCH`, not this host's")
	all.StringVar(&o.ref, "ref", "", "of several images in SOURCE, take the one with this name or `TAG`")
	all.StringVarP(&o.output, "output", "o", "", "write to `FILE`")
	for _, name := range v.flags {
		flags.AddFlag(all.Lookup(name))
	}
	flags.SetInterspersed(true)
	return flags
}

func imageHelp() string {
	help := "Manage the images for --image: lockrun image VERB [OPTIONS]\n\n"
	for _, v := range imageVerbs() {
		help += fmt.Sprintf("  %-19s %s\n", v.name+" "+v.operands, v.does)
	}
	return help + "\nA verb's options: lockrun image VERB --help. LOCKRUN_HOME moves the store.\n"
}

// imageMain is `lockrun image`.
func imageMain(args []string) int {
	if len(args) == 0 {
		fmt.Fprint(os.Stderr, imageHelp())
		return result.ExitSetup
	}
	switch args[0] {
	case "help", "--help", "-h":
		fmt.Print(imageHelp())
		return 0
	case "list":
		args[0] = "ls"
	case "remove":
		args[0] = "rm"
	}
	for _, v := range imageVerbs() {
		if v.name == args[0] {
			return statusOf(v.call(args[1:]))
		}
	}
	return statusOf(fmt.Errorf("image: unknown verb %q; want pull, import, export, ls, rm or prune", args[0]))
}

func (v imageVerb) call(args []string) error {
	var options imageOptions
	flags := v.flagSet(&options)
	usage := strings.TrimSpace("usage: lockrun image " + v.name + " [OPTIONS] " + v.operands)
	switch err := flags.Parse(args); {
	case errors.Is(err, pflag.ErrHelp):
		fmt.Printf("%s\n%s%s.\n\n%s", usage, strings.ToUpper(v.does[:1]), v.does[1:], optionsHelp(flags))
		return nil
	case err != nil:
		return fmt.Errorf("image %s: %w; %s", v.name, err, usage)
	case flags.NArg() < v.least || flags.NArg() > v.most:
		return errors.New(usage)
	}
	return v.run(options, flags.Args())
}

func (o imageOptions) stored(summary image.Summary) (err error) {
	switch {
	case o.json:
		return printJSON(summary, "  ")
	case o.quiet:
		_, err = fmt.Println(summary.ID)
	default:
		_, err = fmt.Println(summary.Name, summary.ID)
	}
	return err
}

func pullImage(o imageOptions, args []string) error {
	summary, err := image.Pull(args[0], o.platform, !o.quiet, say)
	if err != nil {
		return fmt.Errorf("pull %.300s: %w", args[0], err)
	}
	return o.stored(summary)
}

func importImage(o imageOptions, args []string) (err error) {
	from := os.Stdin
	if args[0] != "-" {
		if from, err = os.Open(args[0]); err != nil {
			return fmt.Errorf("import %w", textfile.Plain(err))
		}
		defer from.Close()
	}
	if stdio.IsTerminal(int(from.Fd())) {
		return errors.New("import: stdin is a terminal; give a file, or pipe a tar in")
	}
	summary, err := image.Import(from, args[1], o.ref, o.platform, say)
	if err != nil {
		return fmt.Errorf("import %s: %w", from.Name(), err)
	}
	return o.stored(summary)
}

func exportImage(o imageOptions, args []string) (err error) {
	if len(args) == 2 && o.output != "" {
		return errors.New("export: give either FILE or --output")
	}
	switch path := cmp.Or(o.output, strings.Join(args[1:], ""), "-"); {
	case path != "-":
		err = image.ExportFile(args[0], path)
	case stdio.IsTerminal(int(os.Stdout.Fd())):
		err = errors.New("stdout is a terminal; give a FILE, or redirect it")
	default:
		err = image.Export(args[0], os.Stdout)
	}
	if err != nil {
		return fmt.Errorf("export %.300s: %w", args[0], textfile.Plain(err))
	}
	return nil
}

func shortImageID(id string) string { return strings.TrimPrefix(id, "sha256:")[:image.ShortID] }

func listImages(o imageOptions, _ []string) error {
	list, err := image.List()
	if err != nil {
		return err
	}
	if o.json {
		return printJSON(list, "  ")
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if !o.quiet {
		fmt.Fprintln(table, "NAME\tID\tPLATFORM\tCREATED\tSIZE")
	}
	seen := map[string]bool{}
	for _, s := range list {
		created := "-"
		if at, err := time.Parse(time.RFC3339, s.Created); err == nil {
			created = at.Format(time.DateOnly)
		}
		if !o.quiet {
			fmt.Fprintf(table, "%s\t%s\t%.40s\t%s\t%s\n", cmp.Or(printable(s.Name), "<none>"), shortImageID(s.ID),
				cmp.Or(printable(s.Platform), "-"), created, units.BytesSize(float64(s.Size)))
		} else if !seen[s.ID] {
			fmt.Fprintln(table, shortImageID(s.ID))
		}
		seen[s.ID] = true
	}
	return table.Flush()
}

func removeImages(o imageOptions, refs []string) error {
	done := image.NewRemoval()
	var failures []string
	for _, ref := range refs {
		if err := image.Remove(ref, done); err != nil && (!o.force || !errors.Is(err, image.ErrNotStored)) {
			failures = append(failures, fmt.Sprintf("rm %.300s: %v", ref, err))
		}
	}
	if err := o.removed(done); err != nil || failures == nil {
		return err
	}
	return errors.New(strings.Join(failures, "; "))
}

func pruneImages(o imageOptions, _ []string) error {
	done := image.NewRemoval()
	if err := image.Prune(o.all, done); err != nil {
		return fmt.Errorf("prune: %w", err)
	}
	return o.removed(done)
}

func (o imageOptions) removed(done *image.Removal) error {
	if o.json {
		return printJSON(done, "  ")
	}
	out := bufio.NewWriter(os.Stdout)
	for _, name := range done.Names {
		fmt.Fprintln(out, "untagged", printable(name))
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
