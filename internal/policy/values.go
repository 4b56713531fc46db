package policy

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/docker/go-units"

	"github.com/lockrun/lockrun/internal/network/rule"
)

const (
	maxSize     = 1 << 60
	maxPids     = 1<<22 - 1 // one below the kernel's limit, which leaves room for the init
	minCPUs     = 0.01
	maxCPUs     = 1 << 16
	maxDuration = 100 * 365 * 24 * time.Hour
)

// ParseSize reads a size as Docker and Kubernetes users type it. Every unit is a power of 1024.
func ParseSize(text string) (int64, error) {
	normal := strings.ToLower(strings.TrimSpace(text))
	if strings.HasSuffix(normal, "i") {
		normal += "b"
	}
	size, err := units.RAMInBytes(normal)
	if err != nil || size <= 0 || size > maxSize {
		return 0, errors.New("want a size above zero, such as 512M or 2G")
	}
	return size, nil
}

// ParseDuration reads a duration such as 1m30s or 2d. A bare number is seconds.
func ParseDuration(text string) (time.Duration, error) {
	var normal string
	for word := range strings.FieldsSeq(strings.ToLower(text)) {
		if normal != "" && normal[len(normal)-1] <= '9' && word[0] <= '9' {
			normal += " " // "1 30" is not 130
		}
		normal += word
	}
	unit := time.Second
	if days, ok := strings.CutSuffix(normal, "d"); ok {
		normal, unit = days, 24*time.Hour
	}
	var duration time.Duration
	if count, err := strconv.ParseFloat(normal, 64); err == nil && math.Abs(count*float64(unit)) <= float64(maxDuration) {
		duration = time.Duration(count * float64(unit))
	} else if unit == time.Second {
		duration, _ = time.ParseDuration(normal)
	}
	if duration <= 0 || duration > maxDuration {
		return 0, errors.New("want a duration above zero, such as 30, 1.5s or 10m")
	}
	return duration, nil
}

func parsePids(text string) (int64, error) {
	count, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil || count < 1 || count > maxPids {
		return 0, fmt.Errorf("want a whole number from 1 to %d", maxPids)
	}
	return count, nil
}

func parseCPUs(text string) (float64, error) {
	number, millis := strings.CutSuffix(strings.TrimSpace(text), "m") // as in Kubernetes
	cpus, err := strconv.ParseFloat(number, 64)
	if millis {
		cpus /= 1000
	}
	if err != nil || math.IsNaN(cpus) || cpus < minCPUs || cpus > maxCPUs {
		return 0, fmt.Errorf("want a number of CPUs from %v up, such as 0.5 or 2", minCPUs)
	}
	return cpus, nil
}

func oneOf(choices ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		for _, choice := range choices {
			if strings.EqualFold(strings.TrimSpace(text), choice) {
				return choice, nil
			}
		}
		return "", fmt.Errorf("want %s", strings.Join(choices, " or "))
	}
}

func parseBool(text string) (bool, error) {
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("want true or false")
	}
	return value, nil
}

func parseText(text string) (string, error) {
	switch {
	case text == "":
		return "", errors.New("it is empty")
	case strings.ContainsRune(text, 0):
		return "", errors.New("it contains a null byte")
	}
	return text, nil
}

func parseVariable(text string) (string, error) {
	if strings.HasPrefix(text, "=") {
		return "", errors.New("want NAME or NAME=VALUE")
	}
	return parseText(text)
}

func parseAllowedHost(text string) (string, error) {
	_, err := rule.ParseRule(text)
	return text, err
}

func parsePublished(text string) (string, error) {
	_, err := rule.ParsePublication(text)
	return text, err
}

// expandHome expands a leading ~, because no shell does that for a policy file.
func expandHome(text string) (string, error) {
	if _, err := parseText(text); err != nil || text != "~" && !strings.HasPrefix(text, "~/") {
		return text, err
	}
	home, err := os.UserHomeDir()
	return home + text[1:], err
}

func parsePath(text string) (string, error) {
	path, err := expandHome(text)
	if err != nil {
		return "", err
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path), nil
	}
	// $PWD may go through a symlink, and ".." from there is not the directory that the kernel would find.
	cwd, err := syscall.Getwd()
	if err != nil {
		return "", fmt.Errorf("the working directory is gone: %w", err)
	}
	return filepath.Join(cwd, path), nil
}

// parseShare reads PATH[:DEST]. DEST is absolute, so any other colon is part of a name.
func parseShare(text string) (Share, error) {
	var share Share
	if i := strings.LastIndex(text, ":/"); i >= 0 {
		if _, err := parseText(text); err != nil {
			return share, err
		}
		text, share.Dest = text[:i], filepath.Clean(text[i+1:])
		if strings.HasSuffix(share.Dest, ":ro") || strings.HasSuffix(share.Dest, ":rw") {
			return share, errors.New("want PATH[:DEST]; the choice of --read or --write sets the mode")
		}
	}
	var err error
	share.Source, err = parsePath(text)
	return share, err
}

func (s Share) String() string {
	if s.Dest != "" {
		return s.Source + ":" + s.Dest
	}
	return s.Source
}

// target returns where the share appears in the sandbox.
func (s Share) target() string {
	if s.Dest != "" {
		return s.Dest
	}
	return s.Source
}
