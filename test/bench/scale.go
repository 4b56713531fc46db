package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
)

const (
	few, many = 100, 1000
	crowd     = 200
	// sameTarget is the highest ratio that counts as "no slower". It allows for noise.
	sameTarget = 1.1
)

var scaleWorkloads = slices.Concat(onCgroup2([]workload{
	{name: "scale-mounts", title: "`run` with 1,000 bind mounts", runs: 20, prepare: tenfoldBundle(addMounts)},
	{name: "scale-rules", title: "`run` with 1,000 Landlock path rules", runs: 20, prepare: tenfoldBundle(addRules)},
	{name: "scale-running", title: "`run` beside 200 running containers", runs: 50, report: reportCrowdedRun},
}), []workload{{name: "scale-shares", title: "a single run with 1,000 `--write` paths", runs: 20, prepare: prepareShares}}, projectWorkloads)

// makeDirs returns the paths of that many directories in parent.
func makeDirs(parent string, count int) (paths []string, err error) {
	for i := 0; i < count && err == nil; i++ {
		paths = append(paths, filepath.Join(parent, strconv.Itoa(i)))
		err = os.MkdirAll(paths[i], 0o755)
	}
	return paths, err
}

// tenfoldBundle compares two bundles. add is called with ten times as many directories for the first.
func tenfoldBundle(add func(spec *specs.Spec, dirs []string)) func(*bench, string) ([]command, error) {
	return func(b *bench, dir string) (commands []command, err error) {
		for _, count := range []int{many, few} {
			name := strconv.Itoa(count)
			dirs, err := makeDirs(filepath.Join(dir, name, "rootfs", "data"), count)
			if err != nil {
				return nil, err
			}
			bundle, err := b.makeBundle(dir, name, func(spec *specs.Spec) { add(spec, dirs) })
			if err != nil {
				return nil, err
			}
			commands = append(commands, ociRuntime{"lockrun", dir}.run(bundle, 0).as("with "+name, many/few))
		}
		return commands, nil
	}
}

func addMounts(spec *specs.Spec, dirs []string) {
	for _, dir := range dirs {
		spec.Mounts = append(spec.Mounts, specs.Mount{Source: dir, Destination: "/data/" + filepath.Base(dir), Options: []string{"bind"}})
	}
}

func addRules(spec *specs.Spec, dirs []string) {
	var paths []string
	for _, dir := range dirs {
		paths = append(paths, strconv.Quote("/data/"+filepath.Base(dir)))
	}
	spec.Annotations = map[string]string{"run.lockrun.policy": "read = [\"/bin\"]\nwrite = [" + strings.Join(paths, ", ") + "]"}
}

func prepareShares(_ *bench, dir string) ([]command, error) {
	dirs, err := makeDirs(filepath.Join(dir, "shares"), many)
	if err != nil {
		return nil, err
	}
	var options []string
	for _, path := range dirs {
		options = append(options, "--write="+path)
	}
	withFew, fewErr := plainRun(dir, slices.Clone(options[:few])...)
	withMany, err := plainRun(dir, options...)
	return []command{withMany, withFew.as(fmt.Sprint("with ", few), many/few)}, errors.Join(fewErr, err)
}

func reportCrowdedRun(b *bench, w workload, dir string) ([]row, error) {
	bundle, err := b.makeBundle(dir, "bundle")
	sleeper, sleeperErr := b.makeBundle(dir, "sleeper", idle)
	if err := errors.Join(err, sleeperErr); err != nil {
		return nil, err
	}
	r := ociRuntime{"lockrun", dir}
	return b.compareInCrowd(w, r.run(bundle, "timed"), func(i int) error { return b.startContainer(r, sleeper, i) })
}

// compareInCrowd times c beside the many sandboxes that start makes, and alone both before and after.
// These runs cannot be interleaved, so a control command, which the sandboxes do not affect, shows the machine's drift.
func (b *bench) compareInCrowd(w workload, c command, start func(i int) error) ([]row, error) {
	var times, control [2]timings // alone, and in the crowd
	kept := len(b.cleanups)
	for _, crowded := range []int{0, 1, 0} {
		for i := range crowded * crowd {
			if err := start(i); err != nil {
				return nil, err
			}
		}
		time.Sleep(time.Second / 2) // the kernel frees namespaces in the background
		samples, err := b.interleave(w, []command{c, lockrun("", "--version")})
		if err = errors.Join(err, b.cleanUpTo(kept)); err != nil {
			return nil, err
		}
		times[crowded], control[crowded] = append(times[crowded], samples[0]...), append(control[crowded], samples[1]...)
	}
	alone := times[0].median()
	corrected := alone * control[1].median() / control[0].median()
	return ratios(w, timeFigure("", times[1]),
		figure{name: "alone", value: alone, text: milliseconds(alone)},
		figure{name: "alone, corrected for drift", value: corrected, text: milliseconds(corrected), target: sameTarget}), nil
}
