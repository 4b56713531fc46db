package policy

import "github.com/lockrun/lockrun/internal/netrule"

func parseAllowedHost(text string) (string, error) {
	_, err := netrule.ParseRule(text)
	return text, err
}

func parsePublished(text string) (string, error) {
	_, err := netrule.ParsePublication(text)
	return text, err
}
