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
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// OLDPackage targets reads the operator's targets.json, which names the other machines that a run can go to.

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
	root, err := ReadOperatorFile(file)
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

// member is a key's value: how it is described, and read.
type member struct {
	schema Node
	read   func(key string, value gjson.Result) error
}

// declare returns an entry, which reads into t and counts the kinds of target that it names.
func (t *Target) declare(kinds *int) member {
	// These are the target's, and are taken inside its kind too.
	withCommon := func(own map[string]member) member {
		own["binary"] = text(&t.Binary, "This release's plugin for the target's architecture.")
		own["dir"] = text(&t.Dir, "A directory there that may hold programs.")
		own["disconnectSec"] = seconds(&t.Disconnect, "The longest outage that a run outlasts.")
		return object(own)
	}
	kind := func(required string, own map[string]member) member {
		m := withCommon(own)
		return member{m.schema.With("required", []string{required}), func(key string, value gjson.Result) error {
			*kinds++
			return m.read(key, value)
		}}
	}
	k := &t.Kubernetes
	return withCommon(map[string]member{
		"ssh": kind("destination", map[string]member{
			"destination": text(&t.SSH.Destination, "What you would type after `ssh`."),
			"configFile":  text(&t.SSH.ConfigFile, "The config file of `ssh`."),
			"ssh":         text(&t.SSH.Program, "The program."),
		}),
		"kubernetes": kind("image", map[string]member{
			"kubectl":     text(&k.Program, "The program."),
			"kubeconfig":  text(&k.Kubeconfig, "The config file of `kubectl`."),
			"context":     text(&k.Context, "A context in that file."),
			"namespace":   text(&k.Namespace, "Where the Jobs are made."),
			"image":       text(&k.Image, "The job's image."),
			"helperImage": text(&k.HelperImage, "An image with `sh`, for a job whose own has none."),
			"startSec":    seconds(&k.Start, "How long a pod may wait."),
			"podTemplate": podTemplate(&k.PodTemplate),
		}),
	})
}

// TargetsSchema describes the file.
func TargetsSchema() Node {
	entry := new(Target).declare(new(int)).schema.With("oneOf", []Node{{"required": []string{"ssh"}}, {"required": []string{"kubernetes"}}})
	own := map[string]Node{"$schema": typeOf("string"), "version": {"const": formatVersion}, Local: {"not": true}}
	return objectOf(own).With("additionalProperties", entry).File("The operator's targets.json")
}

func object(members map[string]member) member {
	known, properties := slices.Sorted(maps.Keys(members)), map[string]Node{}
	for name, m := range members {
		properties[name] = m.schema
	}
	return member{objectOf(properties), func(key string, object gjson.Result) error {
		if !object.IsObject() {
			return fmt.Errorf("%s is %.100s, but must be an object", key, object.Raw)
		}
		seen := map[string]bool{}
		for name, value := range object.ForEach {
			spelt := agentconfig.Spelling(name.Str, known)
			switch {
			case spelt == "":
				return fmt.Errorf("%s has the %w; it takes %s", key, UnknownKey(name.Str, known), strings.Join(known, ", "))
			case seen[spelt]:
				return fmt.Errorf("%s.%s is set twice", key, spelt)
			case !IsBlank(value):
				if err := members[spelt].read(key+"."+spelt, value); err != nil {
					return err
				}
			}
			seen[spelt] = true
		}
		return nil
	}}
}

func text(into *string, about string) member {
	return member{typeOf("string").About(about), func(key string, value gjson.Result) (err error) {
		if *into, err = Text(key, value); err == nil && strings.ContainsAny(*into, "\r\n") {
			err = fmt.Errorf("%s has a line break", key)
		}
		*into = strings.TrimSpace(*into)
		return err
	}}
}

func seconds(into *time.Duration, about string) member {
	return member{typeOf("number").With("minimum", 1).About(about), func(key string, value gjson.Result) (err error) {
		if *into, err = Seconds(key, value); err == nil && *into < time.Second {
			err = fmt.Errorf("%s is %s, but must be at least 1", key, value.Raw)
		}
		return err
	}}
}

// podTemplate leaves the inside of its two parts to the cluster.
func podTemplate(into *string) member {
	part := member{typeOf("object"), func(key string, value gjson.Result) error {
		if !value.IsObject() {
			return fmt.Errorf("%s must be an object", key)
		}
		return nil
	}}
	template := object(map[string]member{"metadata": part, "spec": part})
	return member{template.schema.About("Merged into the pod's. A container without a name is the job's."), func(key string, value gjson.Result) error {
		*into = value.Raw
		return template.read(key, value)
	}}
}
