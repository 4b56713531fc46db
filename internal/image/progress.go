package image

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"
)

const redrawEvery = 100 * time.Millisecond

// progress is a status line on the terminal. A nil one shows nothing.
type progress struct {
	mutex             sync.Mutex
	layers, done      int
	size, transferred int64
	drawn             time.Time
}

func newProgress() *progress {
	if _, err := unix.IoctlGetTermios(2, unix.TCGETS); err != nil || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return &progress{}
}

func (p *progress) update(change func()) {
	if p == nil {
		return
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if change(); time.Since(p.drawn) >= redrawEvery {
		p.drawn = time.Now()
		fmt.Fprintf(os.Stderr, "\r%s of %s fetched, %d of %d layers unpacked\x1b[K",
			units.BytesSize(float64(p.transferred)), units.BytesSize(float64(p.size)), p.done, p.layers)
	}
}

func (p *progress) begin(layers int, size int64) {
	p.update(func() { p.layers, p.size = layers, size })
}

// Write counts fetched bytes.
func (p *progress) Write(data []byte) (int, error) {
	p.update(func() {
		if p.transferred += int64(len(data)); p.transferred == p.size {
			p.drawn = time.Time{}
		}
	})
	return len(data), nil
}

func (p *progress) unpacked(layers int) {
	p.update(func() { p.done, p.drawn = p.done+layers, time.Time{} })
}

// interrupt clears the line for a message that print writes. The next update draws it again.
func (p *progress) interrupt(print func()) {
	if p != nil {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.finish()
	}
	print()
}

// finish clears the line. Call it once nothing updates the line.
func (p *progress) finish() {
	if p != nil && !p.drawn.IsZero() {
		p.drawn = time.Time{}
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
