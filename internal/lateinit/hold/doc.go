// Package hold, when imported, holds libraries back until lateinit.Run. It imports next to nothing,
// so the Go runtime comes to it before them.
package hold
