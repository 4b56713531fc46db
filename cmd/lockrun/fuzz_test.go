package main

import (
	"strings"
	"testing"
)

func FuzzRuntimeOperands(f *testing.F) {
	for _, seed := range []string{"sigterm", "64", "cpu,memory:a b", "1.5g", "1e30"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if signal, err := parseSignal(text); err == nil && (signal < 0 || signal > 64) {
			t.Errorf("got the signal %d", signal)
		}
		if size, err := parseMemory(text); err == nil && size < 0 && text != "-1" {
			t.Errorf("got the size %d", size)
		}
		paths, _ := parseSubgroups(strings.Fields(text))
		if _, forAll := paths[""]; forAll && len(paths) > 1 {
			t.Errorf("got a path for all controllers, and others: %q", paths)
		}
	})
}
