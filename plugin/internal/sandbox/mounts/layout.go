// Package mounts builds the file tree of a namespace sandbox: an empty root, with what is granted at its real path.
package mounts

import (
	"maps"
	"path/filepath"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
)

type access int

const (
	readOnly access = iota
	writable
	hidden
	emptied
)

// mount is one path of the machine, as the sandbox shows it.
type mount struct {
	path   string
	access access
	// isLink is true when the path itself is a symlink, which the mount keeps in place.
	isLink bool
}

// layout lists the mounts that a spec needs, parents first.
func layout(spec sandbox.Spec) []mount {
	planned := map[string]mount{}
	granted := slices.Concat(spec.Read, spec.Write)
	slices.Sort(granted)
	for _, path := range granted {
		switch above := filepath.Dir(path); {
		case spec.CanWrite(path) && (above == path || !spec.CanWrite(above)):
			planned[path] = mount{path: path, access: writable}
		case spec.CanRead(path) && (above == path || !spec.CanRead(above)):
			planned[path] = mount{path: path, access: readOnly}
		}
	}
	protect := func(m mount) {
		planned[m.path] = m
		// A mount point cannot be renamed or removed, so this keeps the path where it is for the next run.
		for above := filepath.Dir(m.path); spec.CanWrite(above) && above != "/"; above = filepath.Dir(above) {
			planned[above] = mount{path: above, access: writable}
		}
	}
	for _, link := range spec.GuardedLinks {
		if spec.CanWrite(filepath.Dir(link.Path)) {
			protect(mount{path: link.Path, isLink: true})
		}
	}
	for _, path := range spec.ReadOnly {
		if spec.CanWrite(filepath.Dir(path)) && !paths.Within(path, spec.Deny...) {
			protect(mount{path: path})
		}
	}
	for _, path := range spec.Deny {
		if spec.CanRead(filepath.Dir(path)) {
			protect(mount{path: path, access: hidden})
		}
	}
	if spec.Runs != "" && spec.CanRead(filepath.Dir(spec.Runs)) {
		protect(mount{path: spec.Runs, access: emptied})
	}
	var ordered []mount
	for _, path := range slices.Sorted(maps.Keys(planned)) {
		ordered = append(ordered, planned[path])
	}
	return ordered
}
