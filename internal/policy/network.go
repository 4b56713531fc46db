package policy

import (
	"errors"

	"github.com/lockrun/lockrun/internal/network/rule"
)

func parseAllowedHost(text string) (string, error) {
	_, err := rule.ParseRule(text)
	return text, err
}

func parseDeniedHost(text string) (string, error) { return parseAllowedHost(text) }

func parseHTTPRule(text string) (string, error) { return parseText(text) }

func parseSecret(text string) (string, error) { return parseText(text) }

func parsePublished(text string) (string, error) {
	_, err := rule.ParsePublication(text)
	return text, err
}

// checkNetwork refuses network options that contradict each other.
func (p Policy) checkNetwork() error {
	switch {
	case p.Net == NetHost && len(p.AllowHosts) > 0:
		return errors.New("--net host reaches every host, so --allow-host would restrict nothing; give one")
	case p.Net == NetHost && len(p.Publish) > 0:
		return errors.New("with --net host the command's ports are the host's already; leave out --publish")
	}
	return nil
}
