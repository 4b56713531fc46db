package event

import "fmt"

// LandlockKeySkipped reports a key of a container's best-effort policy that the kernel cannot enforce.
type LandlockKeySkipped struct{ Key, Linux string }

func (e LandlockKeySkipped) Message() string {
	return fmt.Sprintf("the Landlock policy's %s is not enforced: it needs Linux %s, and best-effort is set", e.Key, e.Linux)
}
