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
	"github.com/lockrun/lockrun/internal/sys/datadir"
	"github.com/lockrun/lockrun/internal/sys/safejson"
)

const (
	// MountPoint is where the sandbox has a session's links, and CopiesDir where it has the private config files that they lead to.
	MountPoint = "/.lockrun-git"
	CopiesDir  = MountPoint + "/copies"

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
}

type record struct {
	Version int           `json:"version"`
	Top     safejson.Name `json:"top"`
	// Known has the ids of the risks that were there before the sandbox could write. It is nil once those that followed are undone.
	Known   []string  `json:"known"`
	Skipped []skipped `json:"skipped"`
}

// StartSession follows [Guard.Begin], and takes the config files that it returned.
func (g *Guard) StartSession(configs []string) (_ *Session, notices []event.Event, err error) {
	s := &Session{guard: g, record: record{Version: recordVersion, Top: safejson.Name(g.repo.Top)}}
	parent, err := datadir.Make("repos")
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
	s.eachOther(func(path string, r record, isLive bool) {
		if _, err := os.Stat(string(r.Top)); isLive || r.Top != s.record.Top && err == nil {
			return
		}
		if abandoned = append(abandoned, path); r.Top != s.record.Top {
			return
		}
		s.record.Skipped = append(s.record.Skipped, r.Skipped...)
		for _, risk := range s.guard.baseline.risks {
			if _, isKnown := slices.BinarySearch(r.Known, risk.id()); r.Known != nil && !isKnown && !slices.Contains(suspects, risk.path) {
				suspects = append(suspects, risk.path)
			}
		}
	})
	if len(suspects) > 0 {
		notice = event.GitNotCheckedEarlier{Paths: suspects}
	}
	return abandoned, notice
}

// eachOther visits the other sessions, whose directories' parent must be locked.
func (s *Session) eachOther(visit func(path string, r record, isLive bool)) {
	parent := filepath.Dir(s.dir.Name())
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		var r record
		path := parent + "/" + entry.Name()
		if path == s.dir.Name() {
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

// withOthers does work with the records of the other sessions that are live, which cannot change meanwhile.
func (s *Session) withOthers(work func(others []record) error) error {
	return withLockedDir(filepath.Dir(s.dir.Name()), func() error {
		var others []record
		s.eachOther(func(_ string, r record, isLive bool) {
			if isLive {
				others = append(others, r)
			}
		})
		return work(others)
	})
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
