package integration

import (
	"strings"
	"testing"
)

func TestRealMise(t *testing.T) {
	skipIfShort(t)
	for _, layout := range []string{"usual", "XDG", "locators"} {
		t.Run(layout, func(t *testing.T) {
			c := newCaller(t)
			c.installProgram("mise")
			data, config := c.home+"/.local/share/mise", c.home+"/.config/mise/config.toml"
			switch layout {
			case "XDG":
				c.setenv("XDG_DATA_HOME", c.top+"/share")
				c.setenv("XDG_CONFIG_HOME", c.top+"/config")
				data, config = c.top+"/share/mise", c.top+"/config/mise/conf.d/node.toml"
			case "locators":
				data, config = c.home+"/tools", c.home+"/pins.toml"
				c.setenv("MISE_DATA_DIR", data)
				c.setenv("MISE_GLOBAL_CONFIG_FILE", config)
			}
			for _, version := range []string{"16.1.0", "18.1.0", "20.1.0", "22.1.0"} {
				c.writeProgram(data+"/installs/node/"+version+"/bin/node", "#!/bin/sh\necho "+version+" $TOKEN\n")
			}
			c.write(config, "[tools]\nnode = { version = '18', token = 's3cret' }\n[env]\nTOKEN = 's3cret'\n")
			c.setenv("MISE_OFFLINE", "1")
			c.outside("mise reshim").exits(0)
			c.setenv("PATH", data+"/shims:"+systemPath)
			c.outside("node").prints("18.1.0 s3cret\n")
			wantNode := func(version string) {
				t.Helper()
				for _, mode := range eachIsolation() {
					o := c.inside(`node; cat `+config+` "$MISE_GLOBAL_CONFIG_FILE" 2>/dev/null | grep s3cret; true`, mode).prints(version + "\n")
					o.check(!strings.Contains(o.Stderr, "mise"), "no complaint from mise")
				}
			}
			wantNode("18.1.0")
			if layout != "usual" {
				return
			}
			c.write(c.home+"/.tool-versions", "node 16.1.0\n")
			c.write(config, "[tools]\nnode = 'latest'\n")
			c.outside("node").prints("22.1.0\n")
			wantNode("22.1.0")
			c.write("mise.toml", "[tools]\nnode = '20'\n")
			c.outside("~/.local/bin/mise trust -q").exits(0)
			wantNode("20.1.0")
			c.dir = c.mkdir("src/deep")
			c.outside("node").prints("20.1.0\n")
			wantNode("20.1.0")
			c.newBox("-w", ".").exec("node").prints("20.1.0\n")
			c.write("../.tool-versions", "nodejs 16.1.0\n")
			c.outside("node").prints("16.1.0\n")
			wantNode("16.1.0")
			c.setenv("MISE_NODE_VERSION", "22")
			c.setenv("MISE_GITHUB_TOKEN", "s3cret")
			c.inside("node; env | grep s3cret").hasStdout("22.1.0\n")
		})
	}
}

func TestHomebrewLayout(t *testing.T) {
	skipIfShort(t)
	needPrograms(t, "cc")
	c := newCaller(t)
	brew := c.top + "/linuxbrew/.linuxbrew"
	c.write("word.c", `const char *word(void) { return "from the keg"; }`)
	c.write("tool.c", "int puts(const char *); const char *word(void); int main(void) { puts(word()); }")
	c.outside(`set -e; src=$PWD; cd ` + c.mkdir(brew) + `; mkdir -p bin opt Cellar/word/1/lib Cellar/tool/1/bin
		ln -s ../Cellar/word/1 opt/word; ln -s ../Cellar/tool/1 opt/tool; ln -s ../Cellar/tool/1/bin/tool bin
		cc -shared -fPIC -o opt/word/lib/libword.so $src/word.c
		cc -o opt/tool/bin/tool $src/tool.c -Lopt/word/lib -lword -Wl,-rpath,$PWD/opt/word/lib`).exits(0)
	secrets := []string{c.write(brew+"/etc/my.cnf", ""), c.write(brew+"/var/db", ""), c.write(brew+"/Cellar/maven/3/libexec/conf/settings.xml", "")}
	for _, dir := range []string{"/bin", "/opt/tool/bin"} {
		c.setenv("PATH", brew+dir+":"+systemPath)
		for _, mode := range eachIsolation() {
			c.run(mode, "--", "tool").prints("from the keg\n")
			c.wantUnreadable(secrets, mode)
		}
	}
}

func TestRealMaven(t *testing.T) {
	skipIfShort(t)
	needPrograms(t, "/usr/share/maven/bin/mvn")
	if lacksNamespaces() {
		t.Skip("is slow, and one run is enough")
	}
	c := newCaller(t)
	c.write("pom.xml", "<project><modelVersion>4.0.0</modelVersion><groupId>g</groupId><artifactId>a</artifactId><version>1</version></project>")
	const validate = "MAVEN_OPTS=\"$MAVEN_OPTS -XX:TieredStopAtLevel=1 -XX:+UseSerialGC\" mvn -B -o validate | grep -E 'BUILD|ERROR'"
	c.inside(validate, "--isolation=landlock").prints("[INFO] BUILD SUCCESS\n")

	maven := c.mkdir(c.home + "/.sdkman/candidates/maven")
	c.outside("cd " + maven + " && cp -rL /usr/share/maven 3.8.7 && ln -s 3.8.7 current").exits(0)
	settings := c.write(maven+"/3.8.7/conf/settings.xml", "<settings><servers><server><id>a</id><password>s3cret</password></server></servers></settings>")
	c.setenv("PATH", maven+"/current/bin:"+systemPath)
	for _, mode := range eachIsolation() {
		c.inside("command -v mvn; "+validate, mode).prints(maven + "/current/bin/mvn\n[INFO] BUILD SUCCESS\n")
		c.wantUnreadable([]string{settings}, mode)
	}
}

func TestRealMan(t *testing.T) {
	skipIfShort(t)
	needPrograms(t, "man")
	c := newCaller(t)
	page := c.write("tool.1", ".TH TOOL 1\n.SH NAME\ntool \\- it's a `well-known' one\n")
	script := "man -l " + page + " 2>&1; man ls 2>&1; echo $?"
	for _, mode := range eachIsolation() {
		c.inside(script, mode).prints(c.outside(script).exits(0).Stdout)
	}
}

func TestRealChromium(t *testing.T) {
	skipIfShort(t)
	needPrograms(t, "/usr/bin/chromium")
	if lacksNamespaces() {
		t.Skip("is slow, and one run is enough")
	}
	c := newCaller(t)
	page := c.write("page.html", "<script>document.write(6 * 7 + '!')</script>")
	// Chromium's own sandbox needs user namespaces, which the default profile refuses.
	c.inside("chromium --headless --no-sandbox --disable-gpu --dump-dom file://" + page + " | grep -o '42!'").prints("42!\n")
}

func TestWindowsDrivesOnThePathArePassedOver(t *testing.T) {
	skipIfShort(t)
	if lacksNamespaces() {
		t.Skip("it mounts")
	}
	c := newCaller(t)
	c.afterMounting("mount -t tmpfs drives /mnt; mkdir -p /mnt/c/Windows /mnt/d/Git/bin /mnt/data/bin")
	for path, want := range map[string]string{"/mnt/c/Windows:/mnt/d/Git/bin:/mnt/data/bin": "data\n", "/mnt/d/Git/bin": "d\n"} {
		c.setenv("PATH", systemPath+":"+path)
		c.inside("ls /mnt").prints(want)
	}
}

func TestProjectLinksLeadToToolchainsButNoSecrets(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	node, work := c.home+"/.nvm/versions/node/v20.1.0", c.home+"/work"
	c.writeProgram(node+"/bin/node", "#!/bin/sh\ncat "+node+"/lib/version\n")
	c.write(node+"/lib/version", "20\n")
	c.writeProgram(node+"/lib/node_modules/npm/bin/cli", "#!/bin/sh\necho npm\n")
	c.mkdir(work + "/pkg/tool") // as in Go's own tree
	secrets := []string{c.write(node+"/etc/npmrc", ""), c.write(work+"/.env", ""), c.writeProgram(work+"/bin/deploy", "")}
	c.outside("set -e; mkdir bin; cp /bin/echo " + work + "/bin/compiled; ln -s ../lib/node_modules/npm/bin/cli " + node + "/bin/npm; ln -s " + node + "/bin linked").exits(0)
	c.setenv("PATH", c.path("bin")+":"+systemPath)
	for program, want := range map[string]string{node + "/bin/node": "20\n", node + "/bin/npm": "npm\n", work + "/bin/compiled": "\n"} {
		c.outside("rm -f bin/*; ln -s " + program + " bin/tool; ln -s " + work + "/bin/deploy bin").exits(0)
		c.inside("tool", "-w", ".").prints(want)
		c.wantUnreadable(secrets, "-w", ".")
	}
	c.setenv("PATH", c.path("linked")+":"+systemPath)
	c.inside("node", "-w", ".").prints("20\n")
	c.wantUnreadable(secrets, "-w", ".")
}

func TestManagedInstallationsComeWithoutCredentials(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	installs := c.home + "/.local/share/mise/installs"
	c.writeProgram(installs+"/node/20/bin/node", "#!/bin/sh\necho 20\n")
	c.setenv("PATH", installs+"/node/20/bin:"+systemPath)
	var secrets []string
	for _, file := range []string{"node/20/etc/npmrc", "maven/3/apache-maven-3/conf/settings.xml", "gradle/8/init.d/login.gradle", "python/3/pip.conf"} {
		secrets = append(secrets, c.write(installs+"/"+file, ""))
	}
	for _, mode := range eachIsolation() {
		c.inside("node; ls "+installs+"/node", mode).prints("20\n20\n") // mise fails if it cannot list them
		c.wantUnreadable(secrets, mode)
	}
}

func TestBrokenMiseConfigIsReported(t *testing.T) {
	skipIfShort(t)
	c := newCaller(t)
	c.setenv("PATH", c.mkdir(c.home+"/.local/share/mise/installs/node/20/bin")+":"+systemPath)
	config := c.write(c.home+"/.config/mise/config.toml", "\ufeff[tools]\r\nnode = '20'\r\n")
	c.inside(`grep node "$MISE_GLOBAL_CONFIG_FILE"`).prints("node = '20'\n").saysNothing()
	c.write(config, "[tools]\nnode = '20\n")
	c.inside("true").exits(0).says("mise", config)
}
