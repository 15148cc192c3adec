//go:build linux

package config_test

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
)

const root = "../../../"

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var updateSchemas = flag.Bool("update", false, "rewrite docs/schemas")

func TestPublishedSchemasAreTheDeclaredOnes(t *testing.T) {
	for name, declared := range config.Schemas() {
		path := root + "docs/schemas/" + name + ".json"
		want, err := json.MarshalIndent(declared, "", "  ")
		if err == nil && *updateSchemas {
			err = os.WriteFile(path, append(want, '\n'), 0o644)
		}
		if err != nil || read(t, path) != string(want)+"\n" {
			t.Errorf("%s is out of date; run make generate (%v)", path, err)
		}
	}
}

func TestSchemasTakeTheExamplesAndCatchMistakes(t *testing.T) {
	firstBlock := func(page string) string {
		return regexp.MustCompile("(?s)```json\n(.*?)```").FindStringSubmatch(read(t, root+"docs/"+page+".md"))[1]
	}
	configs := []string{firstBlock("configuration"), firstBlock("sandbox"), `{"command": "x", "limits.cpuSec": 1}`}
	for _, pattern := range []string{"*/agent.json", "agents/*/agent.json", "backfill/*.json"} {
		paths, _ := filepath.Glob(root + "examples/" + pattern)
		for _, path := range paths {
			configs = append(configs, read(t, path))
		}
	}
	for name, files := range map[string]struct{ right, wrong []string }{
		"config":  {configs, []string{`{"timeoutSecs": 1}`, `{"adapterConfig": {"tty": 5}}`, `{"sandbox": {"reed": []}}`, `{"limits": {"cpuSec": 0}}`, `{"runOn": ["always"]}`}},
		"policy":  {[]string{firstBlock("security")}, []string{`{"command": "x"}`, `{"maxConcurrentRuns": 0}`, `{"apiAccess": "all"}`}},
		"targets": {[]string{firstBlock("targets")}, []string{`{"a": {}}`, `{"a": {"ssh": {}}}`, `{"local": {"ssh": {"destination": "a"}}}`, `{"version": 2}`}},
	} {
		compiled := jsonschema.NewCompiler().MustCompile(root + "docs/schemas/" + name + ".json")
		for i, text := range slices.Concat(files.right, files.wrong) {
			value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
			if err == nil {
				err = compiled.Validate(value)
			}
			if isRight := i < len(files.right); isRight != (err == nil) {
				t.Errorf("the %s %s gave %v", name, text, err)
			}
		}
	}
}

func TestFilesMayNameTheirSchema(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(
		os.Chmod(dir, 0o755), os.WriteFile(dir+"/policy.json", []byte(`{"$schema": "x", "maxConcurrentRuns": 2}`), 0o644),
		os.WriteFile(dir+"/targets.json", []byte(`{"$schema": "x", "a": {"ssh": {"destination": "b"}}}`), 0o644),
	); err != nil {
		t.Fatal(err)
	}
	_, findings := config.Parse([]byte(`{"$schema": "x", "command": "true"}`))
	p, ofPolicy := config.LoadPolicy(dir)
	if _, ofTargets := config.FindTarget(dir,
		"a"); len(findings.Warnings) > 0 || ofPolicy != nil || p.MaxConcurrentRuns != 2 ||
		ofTargets != nil {
		t.Error(findings, p, ofPolicy, ofTargets)
	}
}
