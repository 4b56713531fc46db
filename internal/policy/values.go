package policy

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

const (
	maxSize     = 1 << 60
	maxPids     = 1<<22 - 1 // one below the kernel's limit, which leaves room for the init
	minCPUs     = 0.01
	maxCPUs     = 1 << 16
	maxDuration = 100 * 365 * 24 * time.Hour
)

// NoTimeout is the value of -t 0 for a command in a box, where zero would stand for the box's own timeout.
const NoTimeout = maxDuration

// isZero reports whether text is 0, with or without a unit.
func isZero(text string) bool {
	number, err := strconv.ParseFloat(strings.TrimRight(strings.ToLower(strings.TrimSpace(text)), "bdghikmst"), 64)
	return err == nil && number == 0
}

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
