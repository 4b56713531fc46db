package oci

import (
	"os"
	"regexp"
	"testing"
)

func TestShippedAppArmorProfileGivesTheLabelThatIsLeft(t *testing.T) {
	text, err := os.ReadFile("../../packaging/apparmor/lockrun")
	header := regexp.MustCompile(`(?m)^profile (\S+) \S+ flags=(\S+) \{$`).FindStringSubmatch(string(text))
	if header == nil || header[1]+" "+header[2] != shippedLabel {
		t.Errorf("got %q, %v; want the label %q", header, err, shippedLabel)
	}
}
