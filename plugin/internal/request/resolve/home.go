package resolve

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/rundir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
)

// HomeName is the directory of the private one that a sandboxed command has as HOME.
const HomeName = "home"

// privateHome gives the command a home with links to what the config grants under the real one. Programs such as git give
// up on a home that they cannot read.
func privateHome(in sandboxInput, spec sandbox.Spec) (environment, rundir.Dir) {
	env, dir := in.env.clone(), in.dir
	resolved := paths.Grants([]string{env.values["HOME"]}, nil)
	if env.own["HOME"] || len(resolved) == 1 && spec.CanRead(resolved[0]) {
		return env, dir
	}
	env.set("HOME", filepath.Join(dir.Path, HomeName))
	maps.DeleteFunc(env.values, func(name, _ string) bool { return strings.HasPrefix(name, "XDG_") && !env.own[name] })
	dir.Dirs = append(slices.Clone(dir.Dirs), HomeName)

	homes := append(paths.Grants([]string{in.inherited.home}, nil), filepath.Clean(in.inherited.home))
	targets := map[string]string{}
	for _, entry := range slices.Concat([]string{in.cwd.Path}, in.wanted.Read, in.wanted.Write) {
		for _, target := range paths.Grants([]string{in.absolute(entry)}, nil) {
			for _, home := range homes {
				for _, path := range []string{in.absolute(entry), target} {
					if below, isBelow := strings.CutPrefix(path, home+"/"); isBelow {
						targets[filepath.Join(HomeName, below)] = target
					}
				}
			}
		}
	}
	var linked []string
	for _, name := range slices.Sorted(maps.Keys(targets)) {
		if paths.Within(name, linked...) {
			continue
		}
		linked, dir.Links = append(linked, name), append(dir.Links, paths.Link{Path: name, Target: targets[name]})
		for above := filepath.Dir(name); !slices.Contains(dir.Dirs, above); above = filepath.Dir(above) {
			dir.Dirs = append(dir.Dirs, above)
		}
	}
	slices.Sort(dir.Dirs)
	return env, dir
}
