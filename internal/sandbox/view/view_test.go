package view

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/policy"
)

// makeTree makes files: "dir/", "link -> target", or "file" with any "=content". @ is the tree's top.
func makeTree(t *testing.T, entries ...string) (top string) {
	t.Helper()
	top, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range append(entries, "home/project/") {
		entry = top + "/" + strings.ReplaceAll(entry, "@", top)
		path, target, isLink := strings.Cut(entry, " -> ")
		path, content, _ := strings.Cut(path, "=")
		switch err = os.MkdirAll(filepath.Dir(path), 0o755); {
		case err != nil || strings.HasSuffix(path, "/"):
		case isLink:
			err = os.Symlink(target, path)
		default:
			err = os.WriteFile(path, []byte(content), 0o755)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return top
}

// sight says what the view has at a path inside.
func sight(v *View, inside string) string {
	cover := v.Covering(inside)
	switch {
	case cover == nil || cover.Kind == Private:
		return "absent"
	case cover.Kind == Hidden:
		return "hidden"
	case cover.Kind == Write:
		return "writable"
	}
	return "readable"
}

func TestBuild(t *testing.T) {
	for name, test := range map[string]struct {
		tree       []string
		flags, env string
		// want lists paths by what is seen there. A relative one starts at HOME.
		want map[string]string
	}{
		"default": {
			want: map[string]string{"readable": "project/a /usr/bin", "absent": ".ssh project2 /etc/shadow /etc/profile /run /var/lib"},
		},
		"read inside write": {
			tree: []string{"home/project/.git/hooks/"}, flags: "-w . -w .:/alias -r .git/hooks",
			want: map[string]string{"writable": "project/.git/index /alias/a", "readable": "project/.git/hooks/a /alias/.git/hooks/a"},
		},
		"read-only alias of a writable path": {
			flags: "-w . -r .:/alias",
			want:  map[string]string{"writable": "project/a", "readable": "/alias/a"},
		},
		"hide in every place": {
			tree: []string{"home/project/.env", "home/project/link -> .env"}, flags: "-w . -r .:/alias --hide link",
			want: map[string]string{"hidden": "project/.env /alias/.env", "writable": "project/.envrc"},
		},
		"share inside a hidden directory": {
			tree: []string{"home/project/a/b/"}, flags: "--hide a -r a/b",
			want: map[string]string{"hidden": "project/a/c", "readable": "project/a/b"},
		},
		"own directories": {
			tree: []string{"home/cache/entries/"}, flags: "-w ~ -w ~/cache/entries:/entries",
			want: map[string]string{"readable": "cache/a /entries", "writable": "other"},
		},
		"venv and its base": {
			tree: []string{"home/venv/bin/", "home/venv/pyvenv.cfg=home = @/python/bin", "python/bin/python3", "python/lib/"},
			env:  "VIRTUAL_ENV=@/home/venv",
			want: map[string]string{"readable": "venv/lib @/python/lib"},
		},
		"venv that names a directory without Python": {
			tree: []string{"home/venv/bin/", "home/venv/pyvenv.cfg=home = @/home/.ssh", "home/.ssh/"}, env: "PATH=@/home/venv/bin",
			want: map[string]string{"readable": "venv/lib", "absent": ".ssh"},
		},
		"link planted in the project": {
			tree: []string{"home/project/tools/bin/key -> @/home/.ssh/key", "home/project/tools/lib -> @/home/.ssh", "home/.ssh/key"},
			env:  "PATH=@/home/project/tools/bin",
			want: map[string]string{"absent": ".ssh/key"},
		},
		"bin planted in the project": {
			tree: []string{"home/project/.venv/bin -> @/home/private/bin", "home/private/bin/", "home/private/notes"},
			env:  "PATH=@/home/project/.venv/bin",
			want: map[string]string{"absent": "private/notes"},
		},
		"environment linked into the project": {
			tree: []string{"home/project/.venv -> @/conda", "conda/bin/", "conda/lib/", "conda/conda-meta/", "conda/.condarc"},
			env:  "PATH=@/home/project/.venv/bin",
			want: map[string]string{"readable": "@/conda/lib", "absent": "@/conda/.condarc @/conda/conda-meta"},
		},
		"Go linked into the project, with a link of its own": {
			tree: []string{"home/project/bin -> @/go/bin", "go/pkg/tool/", "go/bin/go -> @/private/bin/deploy", "private/bin/deploy"},
			env:  "PATH=@/home/project/bin",
			want: map[string]string{"readable": "@/go/pkg", "absent": "@/private/bin/deploy"},
		},
		"Python in a prefix that holds more": {
			tree: []string{"home/project/.venv/pyvenv.cfg=home = @/home/.local/bin", "home/.local/bin/python3", "home/.local/lib/python3.9/os.py", "home/.local/lib/mine"},
			want: map[string]string{"readable": ".local/bin/python3 .local/lib/python3.9", "absent": ".local/bin/mine .local/lib/mine"},
		},
		"asdf, with versions in dotfiles": {
			tree: []string{
				"home/.asdf/shims/node", "home/.asdf/installs/nodejs/", "home/.asdf/installs/maven/3/conf/settings.xml", "home/.asdf/installs/maven/3/boot/",
				"home/.tool-versions -> dotfiles/tool-versions", "home/dotfiles/tool-versions", "home/.nvmrc -> .netrc", "home/.netrc",
			},
			env: "PATH=@/home/.asdf/shims",
			want: map[string]string{
				"readable": ".asdf/installs/nodejs .asdf/installs/maven/3/boot dotfiles/tool-versions",
				"absent":   ".asdf/installs/maven/3/conf/settings.xml .netrc",
			},
		},
		"Java application": {
			tree: []string{"app/bin/", "app/lib/a.jar", "app/jars/b.jar", "app/conf/c.jar", "app/conf/passwords.xml", "app/init.d/a.gradle", "app/conf/groovy-starter.conf"},
			env:  "PATH=@/app/bin",
			want: map[string]string{"readable": "@/app/jars @/app/conf/groovy-starter.conf", "absent": "@/app/conf/passwords.xml @/app/init.d"},
		},
		"program linked from another installation": {
			tree: []string{"home/.local/bin/tool -> @/opt/bin/tool", "opt/bin/tool", "opt/lib/", "opt/etc/", "home/.local/share/"},
			env:  "PATH=@/home/.local/bin",
			want: map[string]string{"readable": ".local/bin @/opt/bin @/opt/lib", "absent": "@/opt/etc .local/share"},
		},
		"rustup": {
			tree: []string{"home/.cargo/bin/rustup", "home/.cargo/registry/", "home/.rustup/", "home/rust-toolchain", "home/project/Cargo.lock"},
			env:  "PATH=@/home/.cargo/bin",
			want: map[string]string{"readable": ".rustup .cargo/registry rust-toolchain", "absent": ".cargo/credentials.toml"},
		},
		"Go modules with no network": {
			tree: []string{"home/go/pkg/mod/", "home/project/go.sum"},
			want: map[string]string{"readable": "go/pkg/mod"},
		},
		"Go modules with a network": {
			tree: []string{"home/go/pkg/mod/", "home/project/go.sum"}, flags: "--net host",
			want: map[string]string{"absent": "go/pkg/mod"},
		},
		"broad directories on PATH": {
			env:  "PATH=@/home:@:/:/etc:.",
			want: map[string]string{"absent": ".ssh @/other /etc/shadow"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			top := makeTree(t, test.tree...)
			expand := func(text string) string { return strings.ReplaceAll(text, "@", top) }
			env := map[string]string{"HOME": top + "/home"}
			if name, value, found := strings.Cut(expand(test.env), "="); found {
				env[name] = value
			}
			t.Chdir(top + "/home/project")
			t.Setenv("HOME", env["HOME"])
			p, _, err := policy.Parse(strings.Fields(expand(test.flags) + " -- true"))
			if err != nil {
				t.Fatal(err)
			}
			caller := Caller{Cwd: top + "/home/project", Getenv: func(name string) string { return env[name] }, Protect: []string{top + "/home/cache"}}
			v, err := Build(p, caller, "")
			if err != nil {
				t.Fatal(err)
			}
			for want, paths := range test.want {
				for path := range strings.FieldsSeq(expand(paths)) {
					if !filepath.IsAbs(path) {
						path = env["HOME"] + "/" + path
					}
					if got := sight(v, path); got != want {
						t.Errorf("%s is %s, want %s", path, got, want)
					}
				}
			}
			for i, m := range v.Mounts {
				if slices.ContainsFunc(v.Mounts[:i], func(earlier Mount) bool { return hostpath.Within(earlier.Dest, m.Dest) }) {
					t.Errorf("%s would cover an earlier mount", m.Dest)
				}
			}
		})
	}
}

func TestTooBroad(t *testing.T) {
	b := builder{hostHome: "/data/users/me"}
	for want, dirs := range map[bool]string{
		true:  "/ /data /data/users/me /home /home/other /root /tmp /var /var/lib /etc/ssh /run/user/1000 /dev/shm /proc/1",
		false: "/data/users/me/src /data/users/me2 /home/other/src /tmp/work /var/www/site /dev/shm/work /run/media/me /srv",
	} {
		for dir := range strings.FieldsSeq(dirs) {
			if b.tooBroad(dir) != want {
				t.Errorf("tooBroad(%q) = %v", dir, !want)
			}
		}
	}
}
