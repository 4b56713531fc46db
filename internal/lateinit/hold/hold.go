// With a Go whose runtime.initTask nobody has compared to lateinit's, packages start as usual.
//go:build !go1.27

package hold

import "github.com/lockrun/lockrun/internal/lateinit"

func init() { lateinit.Hold() }
