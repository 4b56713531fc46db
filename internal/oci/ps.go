package oci

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

// Ps runs the host's ps, by default with -ef, and returns its heading and its lines for these processes.
func Ps(pids []int, args []string) ([]string, error) {
	if len(args) == 0 {
		args = []string{"-ef"}
	}
	output, err := exec.Command("ps", args...).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("ps: %w: %s", err, output)
	}
	heading, rows, _ := strings.Cut(string(output), "\n")
	column := slices.Index(strings.Fields(heading), "PID")
	if column < 0 {
		return nil, errors.New("ps printed no PID column")
	}
	lines := []string{heading}
	for row := range strings.SplitSeq(rows, "\n") {
		if fields := strings.Fields(row); len(fields) > column {
			if pid, _ := strconv.Atoi(fields[column]); slices.Contains(pids, pid) {
				lines = append(lines, row)
			}
		}
	}
	return lines, nil
}
