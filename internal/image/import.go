package image

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/image/layer"
	"github.com/lockrun/lockrun/internal/image/source"
)

// Import stores under the name ref an OCI layout, an archive from docker save, or a root filesystem's
// tar. pick and platform choose among several images, and may be empty.
func Import(from *os.File, ref, pick, platform string, events event.Sink) (summary Summary, err error) {
	choice := source.Choice{Ref: pick}
	if choice.Name, err = parseNewName(ref); err != nil {
		return summary, err
	}
	if choice.Platform, err = source.ParsePlatform(platform); err != nil {
		return summary, err
	}
	info, err := from.Stat()
	if err != nil {
		return summary, err
	}
	a, err := newAssembly(events)
	if err != nil {
		return summary, err
	}
	defer a.finish(&err)
	var image *Image
	switch {
	case info.IsDir():
		image, err = a.importDirectory(from.Name(), choice)
	case info.Mode().IsRegular():
		start, _ := from.Seek(0, io.SeekCurrent)
		image, err = a.importTar(from.Name(), io.NewSectionReader(from, start, info.Size()-start), choice)
	default:
		err = a.withSeekable(from, func(archive *io.SectionReader) (err error) {
			image, err = a.importTar(from.Name(), archive, choice)
			return err
		})
	}
	if err != nil {
		return summary, err
	}
	defer image.Close()
	return image.record.summary(nameRecord{Name: choice.Name.String()}), nil
}

// withSeekable makes a stream seekable.
func (a *assembly) withSeekable(stream io.Reader, use func(*io.SectionReader) error) error {
	path, err := a.spool(stream)
	if err != nil {
		return err
	}
	file, err := openToRead(path)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	return use(io.NewSectionReader(file, 0, size))
}

func (a *assembly) importDirectory(dir string, choice source.Choice) (*Image, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	image, err := a.importFiles(source.Directory(root), choice)
	if errors.Is(err, source.ErrNoImage) {
		return nil, fmt.Errorf("%w; for a root filesystem, use --rootfs, or tar -C DIR -c . | lockrun image import - NAME", err)
	}
	return image, err
}

func (a *assembly) importFiles(files source.Files, choice source.Choice) (*Image, error) {
	found, err := files.Image(choice)
	if err == nil {
		a.alwaysRead = true
		err = a.unpack(found.Layers)
	}
	if err != nil {
		return nil, err
	}
	return a.publish(found.Configuration, nameRecord{Name: choice.Name.String()})
}

func (a *assembly) importTar(name string, archive *io.SectionReader, choice source.Choice) (image *Image, err error) {
	whole := func() *io.SectionReader { return io.NewSectionReader(archive, 0, archive.Size()) }
	start := make([]byte, 10)
	_, _ = archive.ReadAt(start, 0)
	compressed := layer.Compression(start) != ""
	members, err := a.scan(whole(), compressed)
	switch {
	case err != nil:
	case !members.MayHoldImage():
		err = source.ErrNoImage
	case !compressed:
		image, err = a.importFiles(members.In(archive), choice)
	default:
		var plain io.ReadCloser
		if plain, err = layer.Decompress(whole()); err == nil {
			defer func() { _ = plain.Close() }()
			err = a.withSeekable(plain, func(archive *io.SectionReader) (err error) {
				image, err = a.importFiles(members.In(archive), choice)
				return err
			})
		}
	}
	if errors.Is(err, source.ErrNoImage) && choice.Ref == "" {
		return a.extend(choice.Name, nil, name, whole(), Config{}, "lockrun image import")
	}
	return image, err
}

func (a *assembly) scan(archive *io.SectionReader, compressed bool) (source.Members, error) {
	if !compressed {
		return source.Scan(archive, func() int64 {
			at, _ := archive.Seek(0, io.SeekCurrent)
			return at
		})
	}
	plain, err := layer.Decompress(archive)
	if err != nil {
		return nil, err
	}
	defer func() { _ = plain.Close() }()
	counter := &layer.Counter{From: plain, Limit: a.limit}
	return source.Scan(counter, func() int64 { return counter.Count })
}
