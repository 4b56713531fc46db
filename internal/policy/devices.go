package policy

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// AllGPUs is the value of [Policy.GPU] that gives every one.
const AllGPUs = "all"

// Device is a value of --device: a node or a directory of nodes, or else a name in a CDI spec.
type Device struct {
	Share
	// CDIName is VENDOR/CLASS=NAME.
	CDIName string
}

func (d Device) String() string {
	if d.CDIName != "" {
		return d.CDIName
	}
	return d.Share.String()
}

// HasDevices reports whether the sandbox is given any device.
func (p Policy) HasDevices() bool { return len(p.Devices) > 0 || p.GPU != "" }

// parseDevice also takes the permissions that Docker's --device ends in, if they allow reading and writing.
func parseDevice(text string) (Device, error) {
	if isCDIName(text) {
		name, err := parseText(text)
		return Device{CDIName: name}, err
	}
	if i := strings.LastIndex(text, ":"); i >= 0 && text[i+1:] != "" && strings.Trim(text[i+1:], "rwmo") == "" {
		if permissions := text[i+1:]; !strings.Contains(permissions, "r") || !strings.Contains(permissions, "w") {
			return Device{}, errors.New("a device is always given for reading, writing and ioctls")
		}
		text = text[:i]
	}
	share, err := parseShare(text)
	return Device{Share: share}, err
}

// isCDIName tells VENDOR/CLASS=NAME from a path, which can be written with ./ in front.
func isCDIName(text string) bool {
	kind, _, hasName := strings.Cut(text, "=")
	return hasName && strings.Count(kind, "/") == 1 && !strings.ContainsAny(kind[:1], "/.~{")
}

// parseGPUs also takes "none", with which a flag undoes a file's value.
func parseGPUs(text string) (string, error) {
	switch text {
	case AllGPUs:
		return text, nil
	case "none":
		return "", nil
	}
	var numbers []string
	for word := range strings.SplitSeq(text, ",") {
		number, err := strconv.ParseUint(strings.TrimSpace(word), 10, 16)
		if err != nil {
			return "", errors.New("want all, none, or GPUs' numbers such as 0 or 0,1")
		}
		if word = strconv.FormatUint(number, 10); !slices.Contains(numbers, word) {
			numbers = append(numbers, word)
		}
	}
	return strings.Join(numbers, ","), nil
}
