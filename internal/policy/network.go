package policy

import "github.com/lockrun/lockrun/internal/network/rule"

func parseAllowedHost(text string) (string, error) {
	_, err := rule.ParseRule(text)
	return text, err
}

func parsePublished(text string) (string, error) {
	_, err := rule.ParsePublication(text)
	return text, err
}
