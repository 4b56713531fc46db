package view

import "github.com/lockrun/lockrun/internal/sandbox/view/hostpath"

// Within goes once its callers use hostpath.
func Within(inner, outer string) bool { return hostpath.Within(inner, outer) }

// ReadRegular goes once its callers use hostpath.
func ReadRegular(path string, limit int64) []byte { return hostpath.ReadRegularFile(path, limit) }
