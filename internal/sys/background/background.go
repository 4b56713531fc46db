// Package background overlaps the independent parts of a start-up.
package background

// Start starts work and returns a function that waits for its outcome, and may be called again.
func Start[T any](work func() (T, error)) func() (T, error) {
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = work()
	}()
	return func() (T, error) {
		<-done
		return value, err
	}
}
