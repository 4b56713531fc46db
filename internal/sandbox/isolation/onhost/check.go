package onhost

import "github.com/lockrun/lockrun/internal/sandbox/isolation"

// CheckShares returns the error that a start would, if the policy and its view need mounts.
func CheckShares(setup *isolation.Setup) error {
	h := &sandbox{Setup: setup}
	if option := h.optionThatNeedsMounts(); option != "" {
		return isolation.NeedsNamespaces(option)
	}
	return h.checkShares()
}
