package gitguard

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/event"
	"github.com/lockrun/lockrun/internal/fstree"
	"github.com/lockrun/lockrun/internal/fstree/hostpath"
	"github.com/lockrun/lockrun/internal/project"
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

const (
	// MountPoint is where the sandbox has a session's links, and CopiesDir where it has the private config files that they lead to.
	MountPoint = "/.lockrun-git"
	CopiesDir  = MountPoint + "/copies"

	storeName     = "repos"
	recordVersion = 1
	recordFile    = "record.json"
)

// Session is what lockrun keeps on disk while a sandbox can write to a repository. If lockrun is killed,
// the next session in that repository finishes its work.
type Session struct {
	guard *Guard
	// dir is locked for as long as the session lives.
	dir     *os.File
	record  record
	configs []*privateConfig
	// tracked has the hidden files that were in an index when it was last read.
	tracked map[skipped]bool
}

type record struct {
	Version int           `json:"version"`
	Top     safejson.Name `json:"top"`
	// Area has the directories that the sandbox can write to.
	Area []safejson.Name `json:"area"`
	// Known has the ids of the risks that were there before the sandbox could write. It is nil once those that followed are undone.
	Known   []string  `json:"known"`
	Skipped []skipped `json:"skipped"`
}

// lacks reports whether a risk has appeared in a session's area since its baseline.
func (r record) lacks(found risk) bool {
	_, isKnown := slices.BinarySearch(r.Known, found.id)
	return r.Known != nil && !isKnown && slices.ContainsFunc(r.Area, func(dir safejson.Name) bool { return hostpath.Within(found.path, string(dir)) })
}

// otherBaselines returns the records of the other sessions that are live.
func (g *Guard) otherBaselines() (others []record) {
	if parent := project.Resolve(datadir.Data() + "/" + storeName); datadir.Data() != "" && parent != "" {
		_ = withLockedDir(parent, func() error { // the session's own start reports a failure
			others = liveRecords(parent, g.sessionDir)
			return nil
		})
	}
	return others
}

// StartSession follows [Guard.Begin], and takes the config files that it returned.
func (g *Guard) StartSession(configs []string) (_ *Session, notices []event.Event, err error) {
	s := &Session{guard: g, record: record{Version: recordVersion, Top: safejson.Name(g.repo.Top)}}
	for _, dir := range g.area {
		s.record.Area = append(s.record.Area, safejson.Name(dir))
	}
	parent, err := datadir.Make(storeName)
	if err == nil {
		parent, err = filepath.EvalSymlinks(parent)
	}
	if err != nil {
		return nil, nil, err
	}
	err = withLockedDir(parent, func() (err error) {
		path := parent + "/" + fstree.TemporaryName()
		if err = os.Mkdir(path, 0o700); err == nil {
			s.dir, err = fstree.LockDir(path, unix.LOCK_EX)
		}
		if err != nil {
			return err
		}
		g.sessionDir = path
		abandoned, notice := s.takeOverAbandoned()
		if notice != nil {
			notices = append(notices, notice)
		}
		if err = s.RecordBaseline(); err == nil {
			for _, path := range abandoned {
				_ = fstree.Remove(path) // the next session tries again
			}
		}
		return err
	})
	if err == nil {
		err = s.makeCopies(configs)
	}
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("keep the state of --repo in %s: %w", parent, err), s.Close())
	}
	return s, notices, nil
}

// SharedDir returns the host's directory that belongs at [MountPoint].
func (s *Session) SharedDir() string { return s.dir.Name() + MountPoint }

// LinkTo returns the path inside of the link that leads to the copy of the config file with this index.
func LinkTo(index int) string { return MountPoint + "/" + strconv.Itoa(index) }

func (s *Session) makeCopies(configs []string) error {
	copies := s.dir.Name() + CopiesDir
	if err := cmp.Or(os.MkdirAll(copies, 0o755), os.Chmod(copies, 0o755), os.Chmod(s.SharedDir(), 0o755)); err != nil {
		return err
	}
	for i, path := range configs {
		config := &privateConfig{hostPath: path, copyPath: copies + "/" + strconv.Itoa(i)}
		s.configs = append(s.configs, config)
		if _, err := config.sync(); err != nil {
			return err
		}
		if err := os.Symlink(CopiesDir+"/"+strconv.Itoa(i), s.dir.Name()+LinkTo(i)); err != nil {
			return err
		}
	}
	return nil
}

// SyncConfigs carries the settings of branches to the host, and the owner's changes to the sandbox.
func (s *Session) SyncConfigs(events event.Sink) {
	for _, config := range s.configs {
		dropped, err := config.sync()
		if slices.Sort(dropped); len(dropped) > 0 {
			events.Emit(event.GitSettingsNotKept{Path: config.hostPath, Names: slices.Compact(dropped)})
		}
		if err != nil {
			events.Emit(event.Failure{Err: err})
		}
	}
}

// RecordBaseline comes before the sandbox can write, and [Session.ForgetBaseline] once it no longer can and all is undone.
func (s *Session) RecordBaseline() error {
	s.record.Known = append([]string{}, slices.Sorted(maps.Keys(s.guard.known))...)
	return s.save()
}

// ForgetBaseline undoes [Session.RecordBaseline].
func (s *Session) ForgetBaseline() error {
	s.record.Known = nil
	return s.save()
}

func (s *Session) save() error {
	text, _ := json.Marshal(s.record) // it has no value that JSON cannot hold
	return fstree.WriteFile(s.dir.Name()+"/"+recordFile, text, fstree.WriteOptions{Mode: 0o600})
}

// takeOverAbandoned adopts the flags of the sessions that were killed in this repository, and returns their directories. It names
// what has appeared since they began, and does not undo it: the owner may have worked there for days.
func (s *Session) takeOverAbandoned() (abandoned []string, notice event.Event) {
	var suspects []string
	eachSession(filepath.Dir(s.dir.Name()), s.dir.Name(), func(path string, r record, isLive bool) {
		if _, err := os.Stat(string(r.Top)); isLive || r.Top != s.record.Top && err == nil {
			return
		}
		if abandoned = append(abandoned, path); r.Top != s.record.Top {
			return
		}
		s.record.Skipped = append(s.record.Skipped, r.Skipped...)
		for path := range s.guard.baseline.indexes {
			if r.Known != nil && s.guard.baseline.isUnsafeIndex(path) {
				suspects = append(suspects, path)
			}
		}
		for _, risk := range s.guard.baseline.risks {
			if r.lacks(risk) {
				suspects = append(suspects, risk.path)
			}
		}
	})
	if slices.Sort(suspects); len(suspects) > 0 {
		notice = event.GitNotCheckedEarlier{Paths: slices.Compact(suspects)}
	}
	return abandoned, notice
}

// eachSession visits those in a locked directory, apart from one.
func eachSession(parent, except string, visit func(path string, r record, isLive bool)) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		var r record
		path := parent + "/" + entry.Name()
		if path == except {
			continue
		}
		if text, _ := os.ReadFile(path + "/" + recordFile); json.Unmarshal(text, &r) == nil && r.Version != recordVersion {
			continue
		}
		lock, err := fstree.LockDir(path, unix.LOCK_EX|unix.LOCK_NB)
		visit(path, r, err != nil)
		lock.Close()
	}
}

func liveRecords(parent, except string) (live []record) {
	eachSession(parent, except, func(_ string, r record, isLive bool) {
		if isLive {
			live = append(live, r)
		}
	})
	return live
}

// withOthers does work with the records of the other sessions that are live, which cannot change meanwhile.
func (s *Session) withOthers(work func(others []record) error) error {
	parent := filepath.Dir(s.dir.Name())
	return withLockedDir(parent, func() error { return work(liveRecords(parent, s.dir.Name())) })
}

// Close removes the session. If a flag could not be cleared, its record stays for the next session.
func (s *Session) Close() error {
	if s.dir == nil {
		return nil
	}
	defer s.dir.Close()
	if len(s.record.Skipped) > 0 {
		return errors.Join(s.ForgetBaseline(), fstree.Remove(s.SharedDir()))
	}
	return fstree.Remove(s.dir.Name())
}

func withLockedDir(path string, work func() error) error {
	dir, err := fstree.LockDir(path, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer dir.Close()
	return work()
}
