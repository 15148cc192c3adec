// Package policy applies the operator's policy.json, which bounds what any agent's config may do.
package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Policy is a parsed policy.json. The zero value allows everything.
type Policy struct {
	// File is the path that it came from, or empty when there is no policy.
	File string
	// Keys are those that the file sets.
	Keys []string

	// A nil list allows everything; an empty one nothing.
	allowCommands, allowCwd, allowTargets []string
	// Document is the file's JSON.
	Document []byte
	config.Confinement
	maxTimeout time.Duration
	// MaxConcurrentRuns is 0 for no limit.
	MaxConcurrentRuns int
}

// Load reads the policy of an adapters directory afresh. A policy that is there but cannot be read refuses every run.
func Load(dir string) (Policy, *fault.Fault) {
	p := Policy{File: filepath.Join(dir, shared.PolicyFile)}
	if _, err := os.Lstat(p.File); dir == "" || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return Policy{}, nil
	}
	root, err := ReadOperatorFile(p.File)
	return p.take(root, err)
}

// Arrived returns the policy of another machine's, for a run of its own here. That has given the run its turn, and base is
// the new directory that it has.
func Arrived(file string, document []byte, base string) (Policy, *fault.Fault) {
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
		err = p.parse(root)
	}
	if err != nil {
		return Policy{}, fault.New(shared.CodePolicyDenied, "The operator's policy %s cannot be used: %v.", p.File, fault.Cause(err)).
			Remedy("No run starts until it is corrected or removed.")
	}
	return p, nil
}

// absolutePaths refuses bare names and relative paths, whose meaning a config could choose.
func absolutePaths(key string, value gjson.Result) ([]string, error) {
	list, err := config.List(key, value)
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
