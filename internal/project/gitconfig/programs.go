package gitconfig

import (
	"slices"
	"strings"
)

// harmlessKeys lists, for the sections in which git has a setting that can run a program, the other settings that
// repositories often have. A key that git gains later is therefore taken for one that can.
var harmlessKeys = map[string]string{
	"core": "repositoryformatversion bare logallrefupdates sparsecheckout sparsecheckoutcone untrackedcache splitindex " +
		"longpaths compression preloadindex commitgraph trustctime checkstat excludesfile",
	"branch":    "remote pushremote merge rebase description vscode-merge-base gh-merge-base",
	"remote":    "url pushurl fetch push mirror tagopt prune promisor partialclonefilter pushdefault gh-resolved",
	"submodule": "url active branch ignore recurse fetchrecursesubmodules",
	"lfs":       "repositoryformatversion access locksverify",
	"diff":      "colormoved context submodule mnemonicprefix noprefix",
	"fetch":     "prune prunetags recursesubmodules",
	"gc":        "auto autodetach",
	"http":      "postbuffer version",

	"alias": "", "browser": "", "credential": "", "difftool": "", "filter": "", "gpg": "", "guitool": "", "help": "", "hook": "",
	"imap": "", "include": "", "includeif": "", "init": "", "instaweb": "", "interactive": "", "man": "", "merge": "",
	"mergetool": "", "pager": "", "protocol": "", "pull": "", "sendemail": "", "sequence": "", "svn": "", "svn-remote": "",
	"blame": "", "bundle": "", "commit": "", "format": "", "git-p4": "", "gitcvs": "", "gitweb": "", "gui": "", "mailmap": "",
	"maintenance": "", "push": "", "rebase": "", "receive": "", "ssh": "", "transfer": "",
	"tar": "", "trailer": "", "uploadpack": "", "url": "", "web": "",
}

// programWords appear in the keys with which other tools name a program.
const programWords = "cmd command program helper path pager editor tool hook driver shell exec script browser viewer agent proxy"

// MayRunProgram reports whether an entry could make git, or a tool that reads its config, run something.
func (e Entry) MayRunProgram() bool {
	harmless, isGits := harmlessKeys[e.Section]
	switch {
	case e.IsPlain():
		return false
	case e.Section == "alias": // another name for one of git's commands
		return strings.Trim(e.Value, "abcdefghijklmnopqrstuvwxyz-") != "" || strings.HasPrefix(e.Value, "-")
	case e.Name() == "core.fsmonitor":
		return e.Value != "true" && e.Value != "false"
	case isGits: // a URL with :: names a remote helper
		return !slices.Contains(strings.Fields(harmless), e.Key) || strings.Contains(e.Value, "::") || strings.HasPrefix(e.Value, "-")
	}
	return slices.ContainsFunc(strings.Fields(programWords), func(word string) bool { return strings.Contains(e.Key, word) })
}

// FullName returns the entry's name as git config takes it.
func (e Entry) FullName() string {
	if e.Subsection == "" {
		return e.Name()
	}
	return e.Section + "." + e.Subsection + "." + e.Key
}
