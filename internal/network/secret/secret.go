// Package secret holds the values of --secret and their placeholders, and takes the values out of what a host sends.
package secret

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/lockrun/lockrun/internal/network/rule"
)

const (
	placeholderPrefix = "lockrun_"
	// minDistinctive is the length from which a string is unlikely to appear by chance.
	minDistinctive = 8
	// labelledLength is that of the shortest placeholder that has the prefix.
	labelledLength = 24
	maxValueLength = 16 << 10
)

// Secret is a variable whose value stays outside the sandbox.
type Secret struct{ Name, Value, Placeholder string }

// Set has at most one secret of each name.
type Set []Secret

// Names returns the variables that values of --secret name.
func Names(bindings []string) (names []string) {
	for _, text := range bindings {
		if binding, err := rule.ParseBinding(text); err == nil && !slices.Contains(names, binding.Variable) {
			names = append(names, binding.Variable)
		}
	}
	return names
}

// Read takes the variables' values from an environment. A variable that is not in placeholders gets a new one.
func Read(names, environ []string, placeholders map[string]string) (set Set, err error) {
	for _, name := range names {
		i := slices.IndexFunc(environ, func(variable string) bool { return strings.HasPrefix(variable, name+"=") })
		if i < 0 {
			return nil, fmt.Errorf("--secret %s: the variable %[1]s is not set; export it for lockrun", name)
		}
		s := Secret{Name: name, Value: environ[i][len(name)+1:], Placeholder: placeholders[name]}
		if problem := problemWith(s.Value); problem != "" {
			return nil, fmt.Errorf("--secret %s: the variable %[1]s %s", name, problem)
		}
		if s.Placeholder == "" {
			s.Placeholder = newPlaceholder(len(s.Value))
		}
		set = append(set, s)
	}
	return set, nil
}

func problemWith(value string) string {
	switch {
	case value == "":
		return "is empty"
	case len(value) > maxValueLength:
		return fmt.Sprintf("is longer than the limit of %d KiB", maxValueLength>>10)
	case strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return "has a newline or another control character, which an HTTP header cannot carry"
	case strings.Trim(value, " ") != value:
		return "starts or ends with a space, which an HTTP header would lose"
	}
	return ""
}

// newPlaceholder returns one as long as the value where it can, so that replacing an echo moves no other byte.
func newPlaceholder(length int) string {
	if length < minDistinctive {
		length = labelledLength
	}
	var text strings.Builder
	if length >= labelledLength {
		text.WriteString(placeholderPrefix)
	}
	for text.Len() < length {
		text.WriteString(strings.ToLower(rand.Text()))
	}
	return text.String()[:length]
}

// Placeholders returns them by name.
func (set Set) Placeholders() map[string]string {
	placeholders := map[string]string{}
	for _, s := range set {
		placeholders[s.Name] = s.Placeholder
	}
	return placeholders
}

// Values returns NAME=VALUE for each secret.
func (set Set) Values() (variables []string) {
	for _, s := range set {
		variables = append(variables, s.Name+"="+s.Value)
	}
	return variables
}

// Variables returns NAME=PLACEHOLDER for each secret.
func (set Set) Variables() (variables []string) {
	for _, s := range set {
		variables = append(variables, s.Name+"="+s.Placeholder)
	}
	return variables
}

// Mask returns variables that are fit for the sandbox. One that has a secret's name gets its placeholder,
// and so does the part of any other that is a secret's value.
func (set Set) Mask(variables []string) []string {
	if len(set) == 0 {
		return variables
	}
	distinctive := slices.DeleteFunc(slices.Clone(set), Secret.IsShort)
	scrubber, masked := distinctive.Scrubber(), slices.Clone(variables)
	for i, variable := range masked {
		name, value, hasValue := strings.Cut(variable, "=")
		if !hasValue {
			continue
		}
		if own := slices.IndexFunc(set, func(s Secret) bool { return s.Name == name }); own >= 0 {
			masked[i] = name + "=" + set[own].Placeholder
		} else {
			masked[i] = name + "=" + scrubber.Scrub(value)
		}
	}
	return masked
}

// IsShort reports whether the value could appear in other text by chance, so that [Set.Mask] leaves it there.
func (s Secret) IsShort() bool { return len(s.Value) < minDistinctive }

// Reveal puts each secret's value in the place of its placeholder, and returns the names of those that it found.
func (set Set) Reveal(text string) (revealed string, names []string) {
	for _, s := range set {
		if strings.Contains(text, s.Placeholder) {
			text, names = strings.ReplaceAll(text, s.Placeholder, s.Value), append(names, s.Name)
		}
	}
	return text, names
}
