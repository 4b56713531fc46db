package registry

import (
	"cmp"
	"fmt"
	"os"
	"path"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/cli/cli/config/types"
	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/lockrun/lockrun/internal/image/reference"
)

// findCredentials returns the login for a repository from the first of Docker's and Podman's files that has one.
// go-containerregistry's own search reads only the first file that exists, and misses the keys that Podman writes.
func findCredentials(ref reference.Reference) (authn.Authenticator, error) {
	for _, name := range loginFiles() {
		if info, err := os.Stat(name); err != nil || info.IsDir() {
			continue
		}
		login, err := readLogin(name, ref)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if login != (authn.AuthConfig{}) {
			return authn.FromConfig(login), nil
		}
	}
	return authn.Anonymous, nil
}

func loginFiles() []string {
	home := os.Getenv("HOME")
	podman := fmt.Sprintf("/run/containers/%d/auth.json", os.Getuid())
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		podman = dir + "/containers/auth.json"
	}
	return []string{
		cmp.Or(os.Getenv("DOCKER_CONFIG"), home+"/.docker") + "/config.json",
		cmp.Or(os.Getenv("REGISTRY_AUTH_FILE"), podman),
		cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config") + "/containers/auth.json",
	}
}

func readLogin(name string, ref reference.Reference) (authn.AuthConfig, error) {
	file, err := os.Open(name)
	if err != nil {
		return authn.AuthConfig{}, err
	}
	defer file.Close()
	logins, err := config.LoadFromReader(file)
	if err != nil {
		return authn.AuthConfig{}, err
	}
	login, err := closestLogin(logins, ref)
	return authn.AuthConfig{Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken}, err
}

// closestLogin tries Podman's keys, which are the repository and each shorter prefix of it, and then Docker's.
// A credential helper, and Docker's variable for logins, win over the keys in the file.
func closestLogin(logins *configfile.ConfigFile, ref reference.Reference) (types.AuthConfig, error) {
	if login, err := new(configfile.ConfigFile).GetAuthConfig(ref.Registry); err != nil || login != (types.AuthConfig{}) {
		return login, err // an empty file has only the variable's
	}
	if logins.CredentialsStore == "" && logins.CredentialHelpers[ref.Registry] == "" {
		for key := ref.Registry + "/" + ref.Repository; key != "."; key = path.Dir(key) {
			if login, ok := logins.AuthConfigs[key]; ok {
				return login, nil
			}
		}
	}
	return logins.GetAuthConfig(ref.Registry)
}
