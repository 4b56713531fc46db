package recipes

import (
	"image/png"
	"io"
	"net/http"
	"strings"
)

func runChromium(u *user) {
	u.needProgram("chromium")
	u.write("index.html", `<script>document.documentElement.style.background = "#f00"</script>`)
	screenshot := u.nextBlock()
	u.run(u.edited(screenshot, "--preset browser", "")).fails("sandbox")
	u.run(screenshot).succeeds().isQuiet()
	picture, err := png.Decode(strings.NewReader(u.read("page.png")))
	if err != nil {
		u.t.Fatal(err)
	}
	if red, green, blue, _ := picture.At(10, 10).RGBA(); red != 0xffff || green != 0 || blue != 0 {
		u.t.Errorf("the page's script did not make it red: %v", picture.At(10, 10))
	}
}

// The tests download no browser, so Debian's stands where Playwright would have put its own.
func runPlaywright(u *user) {
	u.needProgram("chromium")
	u.run("cp -R " + u.needPackages("playwright") + ` .
		downloaded=$(node -p 'require("playwright-core").chromium.executablePath()')
		mkdir -p "${downloaded%/*}"
		ln -s "$(command -v chromium)" "$downloaded"`).succeeds()
	u.write("e2e.mjs", `import {chromium} from "playwright-core"
		const browser = await chromium.launch({channel: "chromium"})
		const page = await browser.newPage()
		await page.goto("http://localhost:3000")
		await page.click("button")
		console.log(await page.textContent("button"))
		await browser.close()`)
	u.serve("127.0.0.1:3000", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `<html><button onclick="this.textContent = 'clicked ' + 6 * 7">press</button>`)
	}))

	test := u.nextBlock()
	u.run(u.edited(test, "--preset browser", "")).fails("Executable doesn't exist")
	u.run(test).succeeds("clicked 42")
}
