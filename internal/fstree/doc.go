// Package fstree reads, copies and removes file trees that a sandbox or an image has made. Such a tree may be
// hostile: it can hold links to anywhere, be deeper than PATH_MAX, deny its owner access, and change during a walk.
//
// Start with [Dir], an open directory through which every entry is reached by name, and [Entry], which describes one.
// The rest builds on those two:
//
//   - [Cursor] reaches paths in a tree, and [Overlay] merges trees as overlayfs does.
//   - [Xattrs] are extended attributes, and each [XattrFilter] says which of them count for one purpose.
//   - [Copier] copies and compares the content of sparse files, and [Syncer] makes many writes durable.
//   - [Remove] and [DiskUsage] work on a whole tree, and [TarWriter] archives one.
//   - [WriteFile] replaces one of lockrun's own files atomically.
//
// Everything here works with the caller's own rights. For stored trees, whose files can belong to
// subordinate ids, package asowner runs the same work as their owner.
//
// Files are plain descriptors, since an os.File costs a system call and a finalizer for each of many small files.
// Only a [Crew] may use a Dir on several threads. Nothing else here is safe for concurrent use.
package fstree
