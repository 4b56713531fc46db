package image

import (
	"errors"
	"hash/crc32"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/image/reference"
	"github.com/lockrun/lockrun/internal/image/registry"
	"github.com/lockrun/lockrun/internal/image/source"
	"github.com/lockrun/lockrun/internal/sys/textfile"
)

// Pull fetches what a name stands for now, for a platform that is the host's if empty.
func Pull(ref, platform string, showProgress bool, events event.Sink) (summary Summary, err error) {
	p := pullOptions{showProgress: showProgress, events: events}
	if p.platform, err = source.ParsePlatform(platform); err != nil {
		return summary, err
	}
	if isWholeID(ref) {
		return summary, errors.New("an ID cannot be pulled; give NAME@sha256:DIGEST")
	}
	image, name, err := p.pull(ref)
	if err != nil {
		return summary, err
	}
	defer image.Close()
	return image.record.summary(name), nil
}

func pullIfMissing(ref string, events event.Sink) (*Image, error) {
	image, _, err := pullOptions{platform: source.Host(), showProgress: true, ifMissing: true, events: events}.pull(ref)
	return image, err
}

type pullOptions struct {
	platform                source.Platform
	showProgress, ifMissing bool
	events                  event.Sink
}

func (p pullOptions) pull(ref string) (image *Image, name nameRecord, err error) {
	parsed, err := reference.Parse(ref)
	if err != nil {
		return nil, name, err
	}
	a, err := newAssembly(p.events)
	if err != nil {
		return nil, name, err
	}
	defer a.finish(&err)
	lock, err := a.lockName(parsed)
	if err != nil {
		return nil, name, err
	}
	defer lock.Close()
	if p.ifMissing {
		if image, err = openStored(ref); !errors.Is(err, ErrNotStored) {
			return image, name, err
		}
	}
	repository, err := registry.Connect(a.ctx, parsed, func(e event.Event) { a.progress.interrupt(func() { a.events.Emit(e) }) })
	if err != nil {
		return nil, name, err
	}
	name.Name = parsed.String()
	var found *source.Image
	if found, name.Digest, err = repository.Image(p.platform); err != nil {
		return nil, name, err
	}
	if p.ifMissing {
		a.events.Emit(event.PullingImage{Name: parsed.Short()})
	} else if has, _ := source.Describe(found.Configuration); !p.platform.Runs(has.Platform) {
		a.events.Emit(event.PulledOtherPlatform{Name: parsed.Short(), Platform: has.String()})
	}
	if a.resumable = true; p.showProgress {
		a.progress = newProgress()
	}
	if err := a.unpack(found.Layers); err != nil {
		return nil, name, err
	}
	image, err = a.publish(found.Configuration, name)
	return image, name, err
}

// lockName lets only one pull of a name run at a time, so that many first runs download it once.
// Each name has a byte of one file to lock, so there are no lock files to clean up.
func (a *assembly) lockName(name reference.Reference) (*os.File, error) {
	file, err := os.OpenFile(a.store.path(formatFile), os.O_WRONLY, 0)
	if err != nil {
		return nil, textfile.Plain(err)
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(crc32.ChecksumIEEE([]byte(name.String()))), Len: 1}
	if err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock); errors.Is(err, unix.EAGAIN) {
		a.events.Emit(event.WaitingForPull{Name: name.Short()})
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLKW, &lock)
		}
	}
	return file, nil // a filesystem without these locks costs only a second download
}
