package policy

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// setLabel reads KEY[=VALUE], and replaces any label with that key.
func (p *Policy) setLabel(text string) error {
	if _, err := parseText(text); err != nil {
		return err
	}
	key, value, _ := strings.Cut(text, "=")
	if key == "" || strings.ContainsFunc(key, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }) {
		return errors.New("want KEY=VALUE, with no space or invisible character in the key")
	}
	labels := map[string]string{}
	maps.Copy(labels, p.Labels)
	labels[key], p.Labels = value, labels
	return nil
}

func (p *Policy) labelTexts() (texts []string) {
	for _, key := range slices.Sorted(maps.Keys(p.Labels)) {
		texts = append(texts, key+"="+p.Labels[key])
	}
	return texts
}

// HasLabels reports whether labels has each of the wanted ones, which are KEY=VALUE, or KEY for any value.
func HasLabels(labels map[string]string, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(text string) bool {
		key, wantedValue, hasValue := strings.Cut(text, "=")
		value, found := labels[key]
		return !found || hasValue && value != wantedValue
	})
}
