package lockrun_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	lockrun "github.com/lockrun/lockrun/clients/go"
)

type (
	client = *lockrun.Client
	box    = *lockrun.Box
)

// methods has the method for each command, and for each option that has a method or a parameter of its own.
var methods = map[string]any{
	"run": client.Run, "run --explain": client.Explain, "check": client.Check,

	"box create": client.CreateBox, "box create --explain": client.ExplainBox, "box ls": client.ListBoxes, "box ls --label": client.ListBoxes,
	"box gc": client.CollectBoxes, "box stats": client.Stats, "box rm": box.Destroy, "box inspect": box.Inspect, "box update": box.Update,
	"box start": box.Start, "box stop": box.Stop, "box pause": box.Pause, "box resume": box.Resume,
	"box exec": box.Exec, "box exec --detach": box.Spawn, "box sh": box.Sh, "box code": box.Code, "box shell": box.Shell,
	"box jobs": box.Jobs, "box logs": box.Logs, "box send": box.Send, "box resize": box.Resize, "box wait": box.Wait, "box kill": box.Kill,
	"box read": box.Read, "box write": box.Write, "box files": box.Files, "box stat": box.Stat, "box mkdir": box.Mkdir, "box remove": box.Remove,
	"box move": box.Move, "box cp": box.CopyTo, "box export": box.ExportTar, "box import": box.ImportTar,
	"box port": box.Port, "box port --close": box.ClosePort, "box allow": box.Allow,
	"box diff": box.Diff, "box diff --patch": box.Patch, "box snapshot": box.Snapshot, "box snapshot --delete": box.DeleteSnapshot,
	"box rollback": box.Rollback, "box fork": box.ForkMany, "box apply": box.Apply, "box commit": box.Commit,

	"image pull": client.PullImage, "image import": client.ImportImage, "image export": client.ExportImage, "image export --output": client.ExportImage,
	"image ls": client.ListImages, "image rm": client.RemoveImages, "image prune": client.PruneImages,
	"changes ls": client.ListChanges, "changes show": client.ShowChanges, "changes show --patch": client.PatchChanges,
	"changes apply": client.ApplyChanges, "changes discard": client.DiscardChanges,
	"preset ls": client.ListPresets, "preset show": client.ShowPreset,
	"home ls": client.ListHomes, "home rm": client.RemoveHomes, "home prune": client.PruneHomes,
}

// flagsOf returns the flags in the options that a method takes.
func flagsOf(method any) (flags []string) {
	signature := reflect.TypeOf(method)
	if last := signature.In(signature.NumIn() - 1); strings.HasSuffix(last.String(), "Options") {
		for flag := range fieldsByFlag(last.Elem()) {
			if flag != "" && flag != "*" {
				flags = append(flags, flag)
			}
		}
	}
	return flags
}

func TestEveryCommandHasAMethodAndEveryOptionAField(t *testing.T) {
	defer failOnPanic(t)
	var commands map[string]struct{ Options []string }
	check(json.Unmarshal(must(exec.Command(os.Getenv("LOCKRUN_BIN"), "serve", "--commands").Output()), &commands))
	exempt := readShared[map[string]map[string]string]("exempt.json")
	for name, command := range commands {
		if methods[name] == nil {
			t.Errorf("no method for %s", name)
			continue
		}
		for _, option := range command.Options {
			if !slices.Contains(flagsOf(methods[name]), option) && methods[name+" --"+option] == nil && exempt["*"][option]+exempt[name][option] == "" {
				t.Errorf("no field for %s --%s", name, option)
			}
		}
	}
	for name, method := range methods {
		name, _, _ = strings.Cut(name, " --")
		command, found := commands[name]
		if !found {
			t.Errorf("lockrun has no %s", name)
		}
		for _, flag := range flagsOf(method) {
			if !slices.Contains(command.Options, flag) {
				t.Errorf("lockrun has no %s --%s", name, flag)
			}
		}
	}
	if missing := len(flagsOf(box.Exec)) - len(flagsOf(box.Spawn)); missing != 0 {
		t.Errorf("Spawn lacks %d of Exec's options", missing)
	}
}
