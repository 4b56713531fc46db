package image

import "errors"

func pullOnce(string, func(string)) (*Image, error) { return nil, ErrNotStored }

// Pull fetches an image from its registry.
func Pull(ref, platform string, _ bool, say func(string)) (Summary, error) {
	return Summary{}, errors.ErrUnsupported
}
