package targets

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/schema"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// member is a key's value: how it is described, and read.
type member struct {
	schema schema.Node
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

// Schema describes the file.
func Schema() schema.Node {
	entry := new(Target).declare(new(int)).schema.With("oneOf", []schema.Node{{"required": []string{"ssh"}}, {"required": []string{"kubernetes"}}})
	own := map[string]schema.Node{"$schema": schema.Of("string"), "version": {"const": formatVersion}, config.Local: {"not": true}}
	return schema.Object(own).With("additionalProperties", entry).File("The operator's targets.json")
}

func object(members map[string]member) member {
	known, properties := slices.Sorted(maps.Keys(members)), map[string]schema.Node{}
	for name, m := range members {
		properties[name] = m.schema
	}
	return member{schema.Object(properties), func(key string, object gjson.Result) error {
		if !object.IsObject() {
			return fmt.Errorf("%s is %.100s, but must be an object", key, object.Raw)
		}
		seen := map[string]bool{}
		for name, value := range object.ForEach {
			spelt := agentconfig.Spelling(name.Str, known)
			switch {
			case spelt == "":
				return fmt.Errorf("%s has the %w; it takes %s", key, config.UnknownKey(name.Str, known), strings.Join(known, ", "))
			case seen[spelt]:
				return fmt.Errorf("%s.%s is set twice", key, spelt)
			case !config.IsBlank(value):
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
	return member{schema.Of("string").About(about), func(key string, value gjson.Result) (err error) {
		if *into, err = config.Text(key, value); err == nil && strings.ContainsAny(*into, "\r\n") {
			err = fmt.Errorf("%s has a line break", key)
		}
		*into = strings.TrimSpace(*into)
		return err
	}}
}

func seconds(into *time.Duration, about string) member {
	return member{schema.Of("number").With("minimum", 1).About(about), func(key string, value gjson.Result) (err error) {
		if *into, err = config.Seconds(key, value); err == nil && *into < time.Second {
			err = fmt.Errorf("%s is %s, but must be at least 1", key, value.Raw)
		}
		return err
	}}
}

// podTemplate leaves the inside of its two parts to the cluster.
func podTemplate(into *string) member {
	part := member{schema.Of("object"), func(key string, value gjson.Result) error {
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
