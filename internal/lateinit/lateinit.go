// Package lateinit lets a program put off initialising the libraries that only images need. They
// compile regular expressions and checksum tables, which would add a tenth to every start.
//
// Code that uses one of them calls [Run] first. That does nothing unless the program imports lateinit/hold.
package lateinit

import (
	"sync"
	"unsafe"
)

// task is the compiler's record of a package's initialisation: runtime.initTask. Pointers to the
// functions to call follow it.
type task struct{ state, functions uint32 }

const pending, done = 0, 2

//go:linkname snappy github.com/klauspost/compress/internal/snapref..inittask
var snappy task

//go:linkname zstd github.com/klauspost/compress/zstd..inittask
var zstd task

//go:linkname digest github.com/opencontainers/go-digest..inittask
var digest task

//go:linkname name github.com/google/go-containerregistry/pkg/name..inittask
var name task

//go:linkname authn github.com/google/go-containerregistry/pkg/authn..inittask
var authn task

//go:linkname transport github.com/google/go-containerregistry/pkg/v1/remote/transport..inittask
var transport task

var (
	held []*task
	once sync.Once
)

// Hold has the Go runtime pass over those of the libraries that it has not reached. Each is listed
// after those that it imports, and so is every library that imports one; a test checks both.
func Hold() {
	for _, t := range []*task{&snappy, &zstd, &digest, &name, &authn, &transport} {
		if t.state == pending {
			t.state = done
			held = append(held, t)
		}
	}
}

// Run initialises what was held back, the first time.
func Run() {
	once.Do(func() {
		for _, t := range held {
			for i := range uintptr(t.functions) {
				// A func value points to a word that points to code.
				word := unsafe.Add(unsafe.Pointer(t), unsafe.Sizeof(*t)+i*unsafe.Sizeof(i))
				(*(*func())(unsafe.Pointer(&word)))()
			}
		}
	})
}
