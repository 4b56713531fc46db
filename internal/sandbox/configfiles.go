package sandbox

import (
	"slices"

	"github.com/lockrun/lockrun/internal/rootfs"
)

// configFiles are the files of /etc that describe the sandbox rather than the host, and the caller's settings.
func (s *sandbox) configFiles() []rootfs.File {
	var files []rootfs.File
	if s.gate != nil {
		files = s.gateFiles()
	}
	add := func(path, content string) {
		if content != "" && !slices.ContainsFunc(files, func(file rootfs.File) bool { return file.Path == path }) {
			files = append(files, rootfs.File{Path: path, Content: content})
		}
	}
	add("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 "+hostname+"\n")
	if s.root == nil {
		add("/etc/passwd", s.user.passwd(s.view.Home))
		add("/etc/group", s.user.groups())
		add("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")
	}
	if s.installsPackages() && !s.user.uids.several() && s.root.Resolve("/etc/apt/apt.conf.d") != "" {
		add("/etc/apt/apt.conf.d/00lockrun", "APT::Sandbox::User \"root\";\n") // there is no other user for it to become
	}
	files = slices.DeleteFunc(files, func(file rootfs.File) bool { return s.view.Covering(file.Path) != nil })
	settings, _ := s.settings()
	for _, file := range settings {
		file.InScratchMount = s.root != nil
		files = append(files, file)
	}
	return files
}
