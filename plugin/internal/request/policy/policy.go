// Package policy applies the operator's policy.json, which bounds what any agent's config may do.
package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const maxFileBytes = 1 << 20

var keys = []string{"allowCommands", "allowCwd", "sandbox", "limits", "user", "inheritEnv", "apiAccess", "maxTimeoutSec", "maxConcurrentRuns"}

// Policy is a parsed policy.json. The zero value allows everything.
type Policy struct {
	// File is the path that it came from, or empty when there is no policy.
	File string
	// Keys are those that the file sets.
	Keys []string

	// A nil list allows everything; an empty one nothing.
	allowCommands, allowCwd []string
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
	document, err := read(p.File)
	if err == nil {
		err = p.parse(document)
	}
	if err != nil {
		return Policy{}, fault.New(shared.CodePolicyDenied, "The operator's policy %s cannot be used: %v.", p.File, fault.Cause(err)).
			Remedy("No run starts until it is corrected or removed.")
	}
	return p, nil
}

func read(file string) ([]byte, error) {
	info, err := os.Stat(file)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() > maxFileBytes:
		return nil, errors.New("it is over the limit of 1 MiB")
	}
	if err := errors.Join(shared.CheckTrusted(filepath.Dir(file)), shared.CheckTrusted(file)); err != nil {
		return nil, err
	}
	saved, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	document, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	return document, err
}

func (p *Policy) parse(document []byte) error {
	if syntax, broken := errors.AsType[*json.SyntaxError](json.Unmarshal(document, new(json.RawMessage))); broken {
		lines := strings.Split(string(document[:max(syntax.Offset-1, 0)]), "\n")
		return fmt.Errorf("it is not plain JSON at line %d, column %d: %w", len(lines), 1+len([]rune(lines[len(lines)-1])), syntax)
	}
	root := gjson.ParseBytes(document)
	if !root.IsObject() {
		return errors.New("it is not a JSON object")
	}
	for name, value := range root.ForEach {
		key := name.Str
		switch {
		case !slices.Contains(keys, key):
			return config.UnknownKey(key, keys)
		case slices.Contains(p.Keys, key):
			return fmt.Errorf("%s is set twice", key)
		case value.Type == gjson.Null:
			continue
		}
		p.Keys = append(p.Keys, key)
		if err := p.set(key, value); err != nil {
			return err
		}
	}
	return nil
}

func (p *Policy) set(key string, value gjson.Result) (err error) {
	switch key {
	case "allowCommands":
		p.allowCommands, err = absolutePaths(key, value)
	case "allowCwd":
		p.allowCwd, err = absolutePaths(key, value)
	case "maxTimeoutSec":
		p.maxTimeout, err = config.Seconds(key, value)
	case "maxConcurrentRuns":
		p.MaxConcurrentRuns, err = config.Whole(key, value, 1, math.MaxInt32)
	default:
		err = config.ReadConfinement(&p.Confinement, key, value)
	}
	return err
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
