package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Policy is a parsed policy.json, which bounds what any agent's config may do. The zero value allows everything.
type Policy struct {
	// File is the path that it came from, or empty when there is no policy.
	File string
	// Keys are those that the file sets.
	Keys []string

	// A nil list allows everything; an empty one nothing.
	allowCommands, allowCwd, allowTargets []string
	// Document is the file's JSON.
	Document []byte
	Confinement
	maxTimeout time.Duration
	// MaxConcurrentRuns is 0 for no limit.
	MaxConcurrentRuns int
}

// LoadPolicy reads the policy of an adapters directory afresh. A policy that is there but cannot be read refuses every
// run.
func LoadPolicy(dir string) (Policy, *fault.Fault) {
	p := Policy{File: filepath.Join(dir, shared.PolicyFile)}
	if _, err := os.Lstat(p.File); dir == "" || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return Policy{}, nil
	}
	root, err := readOperatorFile(p.File)
	return p.take(root, err)
}

// RemotePolicy returns the policy of another machine's, for a run of its own here. That has given the run its turn, and
// base is the new directory that it has.
func RemotePolicy(file string, document []byte, base string) (Policy, *fault.Fault) {
	if file == "" {
		return Policy{}, nil
	}
	p, problem := Policy{File: file}.take(gjson.ParseBytes(document), nil)
	p.MaxConcurrentRuns, p.allowTargets = 0, nil
	if p.allowCwd != nil {
		p.allowCwd = append(p.allowCwd, base)
	}
	return p, problem
}

func (p Policy) take(root gjson.Result, err error) (Policy, *fault.Fault) {
	p.Document = []byte(root.Raw)
	if err == nil {
		// An empty text is a value here: an empty list allows nothing, where an absent one allows everything.
		p.Keys, err = policyKeys.read(&p, "", root, func(value gjson.Result) bool { return value.Type == gjson.Null })
	}
	if err != nil {
		return Policy{},
			fault.New(shared.CodePolicyDenied, "The operator's policy %s cannot be used: %v.", p.File, fault.Cause(err)).
				Remedy("No run starts until it is corrected or removed.")
	}
	return p, nil
}

// absolutePaths refuses bare names and relative paths, whose meaning a config could choose.
func absolutePaths(key string, value gjson.Result) ([]string, error) {
	list, err := list(key, value)
	for i, path := range list {
		if !filepath.IsAbs(path) {
			return nil, fmt.Errorf("%s has %q, but takes only absolute paths", key, path)
		}
		if _, err := filepath.Match(path, ""); err != nil {
			return nil, fmt.Errorf("%s has the malformed glob %q", key, path)
		}
		list[i] = filepath.Clean(path)
	}
	return list, err
}

// Deny completes the sentence "The operator's policy ...".
func (p Policy) Deny(format string, args ...any) *fault.Fault {
	return fault.New(shared.CodePolicyDenied, "The operator's policy "+format+".", args...).
		Remedy("Change the config, or ask the operator to change %s.", p.File)
}

const maxFileBytes = 1 << 20

// readOperatorFile returns the JSON object in a file of the adapters directory that no other user can have written.
func readOperatorFile(file string) (root gjson.Result, err error) {
	info, err := os.Stat(file)
	switch {
	case err != nil:
		return root, err
	case !info.Mode().IsRegular():
		return root, errors.New("it is not a regular file")
	case info.Size() > maxFileBytes:
		return root, errors.New("it is over the limit of 1 MiB")
	}
	if err := errors.Join(shared.CheckTrusted(filepath.Dir(file)), shared.CheckTrusted(file)); err != nil {
		return root, err
	}
	saved, err := os.ReadFile(file)
	if err != nil {
		return root, err
	}
	document, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), saved) // What is not text is not JSON either.
	if err := json.Unmarshal(document, new(json.RawMessage)); err != nil {
		line, column := fault.Position(document, err)
		return root, fmt.Errorf("it is not plain JSON at line %d, column %d: %w", line, column, err)
	}
	root = gjson.ParseBytes(document)
	if !root.IsObject() {
		return gjson.Result{}, errors.New("it is not a JSON object")
	}
	return root, nil
}

var absolutePathsType = valueType[[]string]{schema: listOf(textSchema), parse: absolutePaths}

var policyKeys = table[Policy]{
	{
		name: "allowCommands", doc: "The absolute files, directories or globs that a command must be among.",
		value: into(func(p *Policy) *[]string { return &p.allowCommands }, absolutePathsType),
	},
	{
		name: "allowCwd", doc: "The absolute directories or globs that `cwd` must be in.",
		value: into(func(p *Policy) *[]string { return &p.allowCwd }, absolutePathsType),
	},
	{
		name: "allowTargets",
		doc:  "The targets that a run may go to, with `local` for this machine.",
		value: into(func(p *Policy) *[]string { return &p.allowTargets },
			valueType[[]string]{schema: listOf(textSchema), parse: list}),
	},
	{
		name: "maxConcurrentRuns", doc: "Further runs wait.",
		value: into(func(p *Policy) *int { return &p.MaxConcurrentRuns }, wholeType(1, math.MaxInt32)),
	},
	{
		name: "maxTimeoutSec", doc: "The longest `timeoutSec`, and that of a config without one.",
		value: into(func(p *Policy) *time.Duration { return &p.maxTimeout }, secondsType),
	},
	asInConfig("sandbox"),
	asInConfig("limits"),
	asInConfig("user"),
	asInConfig("inheritEnv"),
	asInConfig("apiAccess"),
}

// asInConfig returns a key that a policy reads as a config does.
func asInConfig(name string) key[Policy] {
	k := configKeys[slices.Index(configKeys.names(), name)]
	read := func(p *Policy, path string, value gjson.Result) (err error) {
		holder := Config{Confinement: p.Confinement}
		if !isBlank(value) {
			err = k.value.read(&holder, path, value)
		}
		p.Confinement = holder.Confinement
		return err
	}
	return key[Policy]{name: name, doc: k.doc, value: binding[Policy]{schema: k.value.schema, read: read}}
}
