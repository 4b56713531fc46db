package registry

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/internal/image/reference"
	"github.com/lockrun/lockrun/test/testbed"
)

// storeLogins writes a file in which each user's name is that of the file, and then the key.
func storeLogins(t *testing.T, dir, file string, keys ...string) {
	var entries []string
	for _, key := range keys {
		user := strings.ReplaceAll(file+" "+key, ":", "")
		entries = append(entries, fmt.Sprintf(`%q:{"auth":%q}`, key, base64.StdEncoding.EncodeToString([]byte(user+":secret"))))
	}
	testbed.WriteFile(t, dir+"/"+file, `{"auths":{`+strings.Join(entries, ",")+`}}`, 0o600)
}

func TestCredentialsOfDockerAndPodman(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"DOCKER_CONFIG", "DOCKER_AUTH_CONFIG", "REGISTRY_AUTH_FILE", "XDG_CONFIG_HOME"} {
		t.Setenv(name, "")
	}
	t.Setenv("HOME", dir)
	t.Setenv("XDG_RUNTIME_DIR", dir+"/run")
	want := func(image, user string) {
		t.Helper()
		ref, err := reference.Parse(image)
		testbed.Must(t, err)
		found, err := findCredentials(ref)
		testbed.Must(t, err)
		login, err := found.Authorization()
		if err != nil || login.Username != user {
			t.Errorf("%s: logs in as %q (%v), want %q", image, login.Username, err, user)
		}
	}
	want("alpine", "")
	storeLogins(t, dir, "run/containers/auth.json", "docker.io", "docker.io/team", "a.test", "a.test/team/deep", "b.test")
	storeLogins(t, dir, ".config/containers/auth.json", "b.test", "c.test:5000")
	storeLogins(t, dir, ".docker/config.json", "https://b.test")
	want("alpine", "run/containers/auth.json docker.io")
	want("team/app", "run/containers/auth.json docker.io/team")
	want("a.test/team/deep/app", "run/containers/auth.json a.test/team/deep")
	want("a.test/team/deeper", "run/containers/auth.json a.test")
	want("b.test/app", ".docker/config.json https//b.test")
	want("c.test:5000/app", ".config/containers/auth.json c.test5000")
	want("c.test/app", "")
	storeLogins(t, dir, ".docker/config.json", "https://index.docker.io/v1/")
	want("alpine", ".docker/config.json https//index.docker.io/v1/")
	t.Setenv("DOCKER_AUTH_CONFIG", `{"auths":{"a.test":{"auth":"`+base64.StdEncoding.EncodeToString([]byte("variable:secret"))+`"}}}`)
	storeLogins(t, dir, ".docker/config.json", "a.test")
	want("a.test/app", "variable")
}
