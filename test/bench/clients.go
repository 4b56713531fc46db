package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

var clientWorkloads = []workload{
	{name: "client-python", title: "Python", report: timedClient{
		interpreter: "python3", script: "calls.py", library: "clients/python/src", bare: "`subprocess.run([\"true\"])`",
	}.report},
	{name: "client-typescript", title: "TypeScript", report: timedClient{
		interpreter: "node", script: "calls.mjs", library: "clients/typescript/dist/index.js", bare: "`spawnSync(\"true\")`",
	}.report},
}

// timedClient is a client library, and the script in test/bench/clients that times its calls from inside one process.
type timedClient struct {
	interpreter, script, library string
	// bare names the language's own way to run a program, which the targets are multiples of.
	bare string
}

func (c timedClient) report(b *bench, w workload, dir string) (rows []row, err error) {
	samples, err := c.measure(b, dir)
	if err != nil {
		return nil, err
	}
	for _, call := range []struct {
		name, title string
		target      float64
	}{{"read", "`read` of 1 KiB, in a series", 1}, {"first-read", "`read` of 1 KiB, after a command", 0}, {"exec", "`exec` of `true`", 4}} {
		bare := callFigure(c.bare, samples[call.name].Bare)
		bare.target = call.target
		rows = append(rows, ratios(workload{title: "from " + w.title + ": " + call.title}, callFigure("", samples[call.name].Call), bare)...)
	}
	return rows, nil
}

func (c timedClient) measure(b *bench, dir string) (samples map[string]struct{ Call, Bare timings }, err error) {
	checkout, err := os.Getwd()
	if err != nil {
		return nil, err
	}
	if b.programs[c.interpreter], err = exec.LookPath(c.interpreter); err != nil {
		return nil, err
	}
	if err := b.startBox(dir, "timed"); err != nil {
		return nil, err
	}
	library := filepath.Join(checkout, c.library)
	text, _, err := b.call(command{
		program: c.interpreter, dir: dir,
		args: []string{filepath.Join(checkout, "test/bench/clients", c.script), "timed", strconv.Itoa(b.runs), strconv.Itoa(b.warmup), library},
		env:  append(os.Environ(), "LOCKRUN_BIN="+b.programs["lockrun"], "PYTHONPATH="+library, "PYTHONDONTWRITEBYTECODE=1"),
	})
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal([]byte(text), &samples)
	return samples, err
}

// callFigure is timeFigure with one more digit, since these times are below a millisecond.
func callFigure(name string, samples timings) figure {
	return figure{name: name, value: samples.median(), text: fmt.Sprintf("%.2f ms", samples.median())}
}
