package policy

import (
	"errors"

	"github.com/lockrun/lockrun/internal/network/rule"
)

func parseHostRule(text string) (string, error) {
	_, err := rule.ParseRule(text)
	return text, err
}

func parseHTTPRule(text string) (string, error) {
	_, err := rule.ParseHTTPRule(text)
	return text, err
}

func parseSecret(text string) (string, error) {
	_, err := rule.ParseBinding(text)
	return text, err
}

func parsePublished(text string) (string, error) {
	_, err := rule.ParsePublication(text)
	return text, err
}

// ReadsHTTP reports whether the gate reads the requests to some host.
func (p Policy) ReadsHTTP() bool { return len(p.Secrets)+len(p.AllowHTTP) > 0 }

// AllowsHosts reports whether the gate lets the sandbox reach any host.
func (p Policy) AllowsHosts() bool { return len(p.AllowHosts) > 0 || p.ReadsHTTP() }

// checkNetwork refuses network options that contradict each other.
func (p Policy) checkNetwork() error {
	switch {
	case p.Net == NetHost && len(p.AllowHosts) > 0:
		return errors.New("--net host reaches every host, so --allow-host would restrict nothing; give one")
	case p.Net == NetHost && len(p.Secrets) > 0:
		return errors.New("--net host avoids the gate, which --secret needs; give one")
	case p.Net == NetHost && len(p.AllowHTTP) > 0:
		return errors.New("--net host avoids the gate, which --allow-http needs; give one")
	case p.Net == NetHost && len(p.DenyHosts) > 0:
		return errors.New("--net host avoids the gate, which --deny-host needs; use --allow-host '*' in its place")
	case p.Net == NetHost && p.NetLog != "":
		return errors.New("--net host avoids the gate, which --net-log needs; use --allow-host '*' in its place")
	case p.Net == NetHost && len(p.Publish) > 0:
		return errors.New("with --net host the command's ports are the host's already; leave out --publish")
	}
	return nil
}
