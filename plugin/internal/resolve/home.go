package resolve

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

const (

	// spareHome is for an account whose home is a directory that the sandbox needs for itself.
	spareHome = "/home/sandbox"
)

// Home is a directory that is HOME under another path than the real one. It has links to what is granted under that.
type Home struct {
	Path string
	// Links have relative paths.
	Links []paths.Link
	// Lasts is true for sandbox.home.
	Lasts bool
}

// home is a Home, with the environment and the private directory that go with it.
type home struct {
	Home
	env environment
	dir spec.Dir
}

// resolveHome gives the command a home that it can write. Programs such as git give up on one that they cannot read.
func resolveHome(in sandboxInput, sandbox *spec.Sandbox) home {
	h := home{env: in.env.clone(), dir: in.dir}
	resolved := append(paths.Grants([]string{h.env.values["HOME"]}, nil), "")[0]
	if in.wanted.Home == "" && (h.env.own["HOME"] || resolved != "" && sandbox.CanRead(resolved)) {
		return h
	}
	maps.DeleteFunc(h.env.values, func(name, _ string) bool { return strings.HasPrefix(name, "XDG_") && !h.env.own[name] })
	if in.wanted.Home != "" {
		h.Home = Home{Path: in.absolute(in.wanted.Home), Links: homeLinks(in), Lasts: true}
		h.env.set("HOME", h.Path)
		return h
	}
	h.dir.Dirs = append(slices.Clone(h.dir.Dirs), spec.HomeName)
	if !sandbox.Namespaces {
		h.Home = Home{Path: filepath.Join(h.dir.Path, spec.HomeName), Links: homeLinks(in)}
		h.env.set("HOME", h.Path)
		h.addLinks()
		return h
	}
	// In place of the real one, it has the same path on every run, and the grants show through.
	if resolved == "" || paths.Within("/tmp", resolved) || paths.Within(resolved, "/dev", "/proc") ||
		paths.Within(resolved, sandbox.Deny...) {
		resolved = spareHome
	}
	h.env.set("HOME", resolved)
	sandbox.Views = append(sandbox.Views, spec.View{Path: resolved, Source: filepath.Join(sandbox.Own, spec.HomeName)})
	return h
}

func homeLinks(in sandboxInput) (links []paths.Link) {
	homes := append(paths.Grants([]string{in.inherited.home}, nil), filepath.Clean(in.inherited.home))
	entries := slices.Concat(in.wanted.Read, in.wanted.Write)
	if in.wanted.Home == "" {
		entries = append(entries, in.cwd.Path)
	}
	targets := map[string]string{}
	for _, entry := range entries {
		for _, target := range paths.Grants([]string{in.absolute(entry)}, nil) {
			for _, home := range homes {
				for _, path := range []string{in.absolute(entry), target} {
					if below, isBelow := strings.CutPrefix(path, home+"/"); isBelow {
						targets[below] = target
					}
				}
			}
		}
	}
	var linked []string
	for _, name := range slices.Sorted(maps.Keys(targets)) {
		if !paths.Within(name, linked...) {
			linked, links = append(linked, name), append(links, paths.Link{Path: name, Target: targets[name]})
		}
	}
	return links
}

func (h *home) addLinks() {
	for _, link := range h.Links {
		name := filepath.Join(spec.HomeName, link.Path)
		h.dir.Links = append(h.dir.Links, paths.Link{Path: name, Target: link.Target})
		for above := filepath.Dir(name); !slices.Contains(h.dir.Dirs, above); above = filepath.Dir(above) {
			h.dir.Dirs = append(h.dir.Dirs, above)
		}
	}
	slices.Sort(h.dir.Dirs)
}
