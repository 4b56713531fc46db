// Package profiles holds the Landlock profiles that are built into lockrun.
package profiles

import "embed"

// Files has each profile as NAME.toml.
//
//go:embed *.toml
var Files embed.FS
