package config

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

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	formatVersion     = 1
	defaultDisconnect = 5 * time.Minute
)

// Target is an entry of targets.json: another machine that a run can go to. It has SSH or Kubernetes. Equal targets can
// share a connection.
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

// FindTarget reads the file afresh. A mistake in another entry does not count.
func FindTarget(adaptersDir, name string) (Target, *fault.Fault) {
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
	root, err := readOperatorFile(file)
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
		case name.Str == Local:
			err = errors.New("local stands for this machine; give that target another name")
		default:
			entries[name.Str] = value
		}
	}
	return entries, err
}

func (t *Target) read(entry gjson.Result, adaptersDir string) error {
	if !entry.IsObject() {
		return wrong(t.Name, entry, "an object")
	}
	k := &t.Kubernetes
	set, err := targetKeys.read(t, t.Name, entry, isBlank)
	switch {
	case err != nil:
		return err
	case slices.Contains(set, "ssh") == slices.Contains(set, "kubernetes"):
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

// nameType is one line of text, without the spaces around it.
var nameType = valueType[string]{"name", textSchema, func(key string, value gjson.Result) (string, error) {
	name, err := plainText(key, value)
	if name = strings.TrimSpace(name); strings.ContainsAny(name, "\r\n") {
		return "", fmt.Errorf("%s has a line break", key)
	}
	return name, err
}}

var waitType = valueType[time.Duration]{
	schema: typeOf("number").with("minimum", 1),
	parse: func(key string, value gjson.Result) (time.Duration, error) {
		wait, err := seconds(key, value)
		if err == nil && wait < time.Second {
			err = wrong(key, value, "at least 1")
		}
		return wait, err
	},
}

func targetText(name, doc string, field func(*Target) *string) key[Target] {
	return key[Target]{name: name, doc: doc, value: into(field, nameType)}
}

// commonTargetKeys are taken inside ssh and kubernetes too.
var commonTargetKeys = table[Target]{
	targetText("binary", "This release's plugin for the target's architecture.",
		func(t *Target) *string { return &t.Binary }),
	targetText("dir", "A directory there that may hold programs.", func(t *Target) *string { return &t.Dir }),
	{
		name:  "disconnectSec",
		doc:   "The longest outage that a run outlasts.",
		value: into(func(t *Target) *time.Duration { return &t.Disconnect }, waitType),
	},
}

var targetKeys = append(table[Target]{
	targetKind("ssh",
		targetText("destination", "What you would type after `ssh`.", func(t *Target) *string { return &t.SSH.Destination }),
		targetText("configFile", "The config file of `ssh`.", func(t *Target) *string { return &t.SSH.ConfigFile }),
		targetText("ssh", "The program.", func(t *Target) *string { return &t.SSH.Program })),
	targetKind("kubernetes",
		targetText("image", "The job's image.", func(t *Target) *string { return &t.Kubernetes.Image }),
		targetText("helperImage", "An image with `sh`, for a job whose own has none.",
			func(t *Target) *string { return &t.Kubernetes.HelperImage }),
		targetText("kubectl", "The program.", func(t *Target) *string { return &t.Kubernetes.Program }),
		targetText("kubeconfig", "The config file of `kubectl`.",
			func(t *Target) *string { return &t.Kubernetes.Kubeconfig }),
		targetText("context", "A context in that file.", func(t *Target) *string { return &t.Kubernetes.Context }),
		targetText("namespace", "Where the Jobs are made.", func(t *Target) *string { return &t.Kubernetes.Namespace }),
		key[Target]{
			name:  "startSec",
			doc:   "How long a pod may wait.",
			value: into(func(t *Target) *time.Duration { return &t.Kubernetes.Start }, waitType),
		}, podTemplateKey()),
}, commonTargetKeys...)

// targetKind returns the key for one way to reach a target.
func targetKind(name string, required key[Target], others ...key[Target]) key[Target] {
	value := slices.Concat(table[Target]{required}, others, commonTargetKeys).object(name, "an object")
	value.schema = value.schema.with("required", []string{required.name})
	return key[Target]{name: name, value: value}
}

// podTemplateKey leaves the inside of the template's two parts to the cluster.
func podTemplateKey() key[Target] {
	part := binding[Target]{schema: typeOf("object"), read: func(_ *Target, key string, value gjson.Result) error {
		if !value.IsObject() {
			return fmt.Errorf("%s must be an object", key)
		}
		return nil
	}}
	parts := table[Target]{{name: "metadata", value: part}, {name: "spec", value: part}}.object("podTemplate", "an object")
	return key[Target]{
		name: "podTemplate", doc: "Merged into the pod's. A container without a name is the job's.",
		value: binding[Target]{schema: parts.schema, read: func(t *Target, key string, value gjson.Result) error {
			t.Kubernetes.PodTemplate = value.Raw
			return parts.read(t, key, value)
		}},
	}
}
