package changes

import "fmt"

// OnlyKeptID returns the id of the kept set of changes, and fails unless there is exactly one.
func OnlyKeptID() (string, error) {
	list, err := ListKept()
	switch {
	case err != nil:
		return "", err
	case len(list) == 0:
		return "", ErrNotKept
	case len(list) > 1:
		return "", fmt.Errorf("%d sets of changes are kept: give an id from `lockrun changes ls`", len(list))
	}
	return list[0].ID, nil
}
