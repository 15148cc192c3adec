package policy

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/schema"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// ownKeys are those that a config does not have.
var ownKeys = map[string]struct {
	schema schema.Node
	read   func(p *Policy, key string, value gjson.Result) error
}{
	"allowCommands": {schema.List(schema.Of("string")).About("The absolute files, directories or globs that a command must be among."), func(p *Policy, key string, value gjson.Result) (err error) {
		p.allowCommands, err = absolutePaths(key, value)
		return err
	}},
	"allowCwd": {schema.List(schema.Of("string")).About("The absolute directories or globs that `cwd` must be in."), func(p *Policy, key string, value gjson.Result) (err error) {
		p.allowCwd, err = absolutePaths(key, value)
		return err
	}},
	"allowTargets": {schema.List(schema.Of("string")).About("The targets that a run may go to, with `local` for this machine."), func(p *Policy, key string, value gjson.Result) (err error) {
		p.allowTargets, err = config.List(key, value)
		return err
	}},
	"maxTimeoutSec": {schema.Of("number").With("minimum", 0).About("The longest `timeoutSec`, and that of a config without one."), func(p *Policy, key string, value gjson.Result) (err error) {
		p.maxTimeout, err = config.Seconds(key, value)
		return err
	}},
	"maxConcurrentRuns": {schema.Of("integer").With("minimum", 1).About("Further runs wait."), func(p *Policy, key string, value gjson.Result) (err error) {
		p.MaxConcurrentRuns, err = config.Whole(key, value, 1, math.MaxInt32)
		return err
	}},
}

// confinementKeys are read as a config's are.
var confinementKeys = []string{"sandbox", "limits", "user", "inheritEnv", "apiAccess"}

func (p *Policy) parse(root gjson.Result) (err error) {
	known := append(slices.Sorted(maps.Keys(ownKeys)), confinementKeys...)
	for name, value := range root.ForEach {
		key := agentconfig.Spelling(name.Str, known)
		own, isOwn := ownKeys[key]
		switch {
		case name.Str == "$schema":
			continue
		case key == "":
			return config.UnknownKey(name.Str, known)
		case slices.Contains(p.Keys, key):
			return fmt.Errorf("%s is set twice", key)
		case value.Type == gjson.Null:
			continue
		case isOwn:
			err = own.read(p, key, value)
		default:
			err = config.ReadConfinement(&p.Confinement, key, value)
		}
		if err != nil {
			return err
		}
		p.Keys = append(p.Keys, key)
	}
	return nil
}

// Schema describes the file.
func Schema() schema.Node {
	properties := map[string]schema.Node{"$schema": schema.Of("string")}
	for key, own := range ownKeys {
		properties[key] = own.schema
	}
	for _, key := range confinementKeys {
		properties[key] = config.Properties("")[key]
	}
	return schema.Object(properties).File("The operator's policy.json")
}
