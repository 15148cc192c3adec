// Package targets reads the operator's targets.json, which names the other machines that a run can go to.
package targets

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/policy"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	formatVersion     = 1
	defaultDisconnect = 5 * time.Minute
)

// Target is one entry. It has SSH or Kubernetes. Equal targets can share a connection.
type Target struct {
	Name       string
	SSH        SSH
	Kubernetes Kubernetes
	// Binary is a build of this release for the other machine, and Dir a place there that may hold programs.
	Binary, Dir string
	Disconnect  time.Duration
}

// SSH is a machine that ssh reaches.
type SSH struct{ Destination, ConfigFile, Program string }

// Kubernetes is a namespace in which a run is a Job.
type Kubernetes struct {
	Program, Kubeconfig, Context, Namespace, Image, HelperImage string
	// PodTemplate is a JSON object, or empty.
	PodTemplate string
	// Start is how long a pod may take to run, or 0 for the defaults.
	Start time.Duration
}

// IsSSH is false for Kubernetes.
func (t Target) IsSSH() bool { return t.SSH.Destination != "" }

// Find reads the file afresh. A mistake in another entry does not count.
func Find(adaptersDir, name string) (Target, *fault.Fault) {
	file := filepath.Join(adaptersDir, shared.TargetsFile)
	entries, err := load(file)
	target := Target{Name: name, Disconnect: defaultDisconnect}
	entry, isKnown := entries[name]
	if err == nil && isKnown {
		err = target.read(entry, adaptersDir)
	}
	switch {
	case err != nil:
		return target, fault.New(shared.CodeInvalidConfig, "The operator's %s cannot be used: %v.", file, fault.Cause(err))
	case !isKnown:
		names := cmp.Or(strings.Join(slices.Sorted(maps.Keys(entries)), ", "), "none")
		return target, fault.New(shared.CodeInvalidConfig, "There is no target %.100q. %s has: %s.", name, file, names)
	default:
		return target, nil
	}
}

func load(file string) (map[string]gjson.Result, error) {
	if _, err := os.Lstat(file); errors.Is(err, fs.ErrNotExist) || !filepath.IsAbs(file) {
		return nil, nil
	}
	root, err := policy.ReadOperatorFile(file)
	entries := map[string]gjson.Result{}
	for name, value := range root.ForEach {
		switch _, isRepeated := entries[name.Str]; {
		case err != nil, name.Str == "$schema":
		case name.Str == "version" && !value.IsObject():
			if value.Int() != formatVersion {
				err = fmt.Errorf("its version is %s, and this release reads %d", value.Raw, formatVersion)
			}
		case isRepeated:
			err = fmt.Errorf("%s is there twice", name.Str)
		case name.Str == config.Local:
			err = errors.New("local stands for this machine; give that target another name")
		default:
			entries[name.Str] = value
		}
	}
	return entries, err
}

func (t *Target) read(entry gjson.Result, adaptersDir string) error {
	k, kinds := &t.Kubernetes, 0
	err := t.declare(&kinds).read(t.Name, entry)
	switch {
	case err != nil:
		return err
	case kinds != 1:
		return fmt.Errorf("%s must have either ssh or kubernetes", t.Name)
	case !t.IsSSH() && k.Image == "":
		return fmt.Errorf("%s lacks ssh.destination, or kubernetes.image", t.Name)
	case t.Dir != "" && !strings.HasPrefix(t.Dir, "/"):
		return fmt.Errorf("%s.dir is %q, but must be an absolute path", t.Name, t.Dir)
	}
	home, _ := os.UserHomeDir() // Without one, "~/" is a name like another.
	for _, path := range []*string{&t.Binary, &t.SSH.ConfigFile, &k.Kubeconfig} {
		if *path != "" {
			*path = paths.Anchors{Home: home, Base: adaptersDir}.Absolute(*path)
		}
	}
	return nil
}
