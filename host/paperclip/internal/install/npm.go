package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/bridge"
)

// npmNames are npm's words for Go's systems and architectures, where they differ.
var npmNames = map[string]string{"windows": "win32", "amd64": "x64"}

// PackForNPM writes a folder for each npm package into dir: one for each platform, and the main one, which has no
// programs. binDir has this machine's programs. platforms has the directory of those for each "OS/ARCH".
func PackForNPM(ctx context.Context, binDir, dir string, platforms map[string]string) error {
	main := filepath.Join(dir, packageName)
	if err := pack(ctx, binDir, main, host.Plugin{}, settings{Type: "process"}); err != nil {
		return err
	}
	m := readManifest(main)
	m.Bin, m.OptionalDependencies = map[string]string{
		packageName:    "cli.mjs",
		"adapter-host": "cli.mjs",
	}, map[string]string{}
	for platform, programs := range platforms {
		system, architecture, _ := strings.Cut(platform, "/")
		system, architecture = cmp.Or(npmNames[system], system), cmp.Or(npmNames[architecture], architecture)
		name := fmt.Sprint(packageName, "-", system, "-", architecture)
		m.OptionalDependencies[name] = m.Version
		err := errors.Join(os.CopyFS(filepath.Join(dir, name, "bin"), os.DirFS(programs)),
			writeManifest(filepath.Join(dir, name), map[string]any{
				"name": name, "version": m.Version, "license": m.License, "os": []string{system}, "cpu": []string{architecture},
				"description": fmt.Sprintf("The programs of %s for %s.", packageName, platform),
			}))
		if err != nil {
			return err
		}
	}
	return errors.Join(os.RemoveAll(filepath.Join(main, "bin")), writeManifest(main, m),
		adapterdir.WriteFile(filepath.Join(main, "cli.mjs"), strings.NewReader(bridge.Command()), 0o755))
}
