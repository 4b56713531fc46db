package main

import (
	"cmp"
	"fmt"

	"github.com/lockrun/lockrun/internal/cli"
	"github.com/lockrun/lockrun/internal/policy"
	"github.com/lockrun/lockrun/internal/sys/display"
)

func presetHandlers() map[string]func(*cli.Call) error {
	return map[string]func(*cli.Call) error{"ls": listPresets, "show": showPreset}
}

func listPresets(call *cli.Call) error {
	var presets []policy.Preset
	for _, name := range policy.PresetNames() {
		preset, err := policy.FindPreset(name)
		if err != nil {
			preset = policy.Preset{Name: name, Path: policy.PresetDir() + "/" + name + ".toml", Summary: err.Error()}
		}
		presets = append(presets, preset)
	}
	if call.Bool("json") {
		return printJSON(presets)
	}
	table := newTable()
	fmt.Fprintln(table, "NAME\tFROM\tSUMMARY")
	for _, preset := range presets {
		fmt.Fprintf(table, "%s\t%s\t%.200s\n", preset.Name, display.Printable(cmp.Or(preset.Path, "built-in")), display.Printable(preset.Summary))
	}
	return table.Flush()
}

func showPreset(call *cli.Call) error {
	preset, err := policy.FindPreset(call.Operands[0])
	if err != nil {
		return err
	} else if call.Bool("json") {
		return printJSON(preset)
	}
	_, err = fmt.Print(preset.Text)
	return err
}
