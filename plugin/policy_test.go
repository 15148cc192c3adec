//go:build linux

package plugin

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// setPolicy takes the policy as text or as an object, and returns its path.
func (k *kit) setPolicy(policy any) string {
	path := k.write("../adapters/policy.json", string(k.request(policy).Config))
	k.Setenv(shared.EnvAdaptersDir, filepath.Dir(path))
	return path
}

func (k *kit) denied(config any, mentions ...string) {
	k.Helper()
	k.refuses(config, shared.CodePolicyDenied, mentions...)
}

func TestPolicyAllowCommands(t *testing.T) {
	k := newKit(t)
	job := k.write("../jobs/job", "#!/usr/bin/env sh\necho job\n")
	k.write("../more/a.sh", "#!/bin/sh\necho a\n")
	evil := k.write("evil/printf", "#!/bin/sh\necho evil\n")
	for link, target := range map[string]string{"alias": "/usr/bin/printf", "../jobs/escape": evil, "../more/escape.sh": evil} {
		k.must(os.Symlink(target, filepath.Join(k.work, link)))
	}
	k.setPolicy(object{"allowCommands": []string{"/usr/bin/printf", k.dir + "/jobs", k.dir + "/more/*.sh"}})

	k.run(object{"command": "printf", "args": "hi", "env": object{"PATH": "/usr/bin", "MODE": "fast"}}).prints("hi")
	equal(t, "the program", k.run(object{"command": "./alias", "args": "hi"}).prints("hi").invocation.Command,
		"/usr/bin/printf")
	k.run(object{"command": job}).prints("job\n")
	k.run(object{"command": "../more/a.sh"}).prints("a\n")
	k.run(object{"command": job, "env": object{
		"PAPERCLIP_GITHUB_LAUNCHER_DIR": k.work + "/evil",
		"PATH":                          k.work + "/evil:/usr/bin",
		"BASH_ENV":                      k.work + "/evil/.bashrc",
	}}).prints("job\n")

	for _, config := range []object{
		{"command": "true"},
		{"command": "/usr/bin/printf hi", "shell": true},
		{"command": "printf", "env": object{"PATH": k.work + "/evil"}},
		{"command": k.dir + "/jobs/../work/evil/printf"},
		{"command": "../jobs/escape"},
		{"command": "../more/escape.sh"},
		{"command": job, "env": object{"PATH": k.work + "/evil:/usr/bin"}},
		{"command": job, "env": object{"PATH": ":/usr/bin"}},
	} {
		k.denied(config, "allowCommands")
	}
	for _, name := range []string{"LD_PRELOAD", "LD_LIBRARY_PATH", "BASH_ENV", "PYTHONPATH", "NODE_OPTIONS"} {
		k.denied(object{"command": job, "env": object{name: "x"}}, name)
	}
	k.setPolicy(`{"Allow_Commands":["/usr/bin/printf"]}`)
	k.denied(object{"command": job}, "does not have")
	k.setPolicy(`{"allowCommands":[], "AllowCommands":["/"]}`)
	k.denied(object{"command": job}, "allowCommands is set twice")
	k.setPolicy(`{"allowCommands":[]}`)
	k.denied(object{"command": job})
}

func TestPolicyAllowCwd(t *testing.T) {
	k := newKit(t)
	k.setPolicy(object{"allowCwd": []string{k.work}})
	k.must(os.Symlink(k.dir, k.work+"/up"))
	k.run(object{"command": "pwd", "cwd": "new"}).prints(k.work + "/new\n")
	for _, cwd := range []string{"..", "up", "up/new", k.work + "-sibling"} {
		k.denied(object{"command": "pwd", "cwd": cwd}, "allowCwd")
	}
	equal(t, "whether a refused cwd was created", exists(k.dir+"/new"), false)
}

func TestPolicyCanBeTightenedButNotLoosened(t *testing.T) {
	needsLandlock(t)
	k := newKit(t)
	k.write("../data/sub/f", "data\n")
	hidden := k.write("../hidden/f", "#!/bin/sh\n")
	k.must(os.Symlink("../hidden", k.dir+"/data/link"))
	k.setPolicy(object{
		"sandbox": object{"read": []string{k.dir + "/data"}, "network": []int{443, 5432}},
		"limits":  object{"outputMB": 1}, "maxTimeoutSec": 600,
	})
	k.sh("cat ../data/sub/f").prints("data\n")
	k.sh("cat ../hidden/f").fails(shared.CodeExitNonzero, "does not let it read")
	k.sh("yes").fails(shared.CodeLimitExceeded, "outputMB = 1")
	k.sh("cat ../data/sub/f", object{"sandbox": object{"read": []string{}}}).fails(shared.CodeExitNonzero)
	k.sh("cat ../data/sub/f", object{"timeoutSec": 60, "limits.outputMB": 0.5, "sandbox": object{"read": "../data/sub", "network": "none"}}).
		prints("data\n")
	k.refuses(object{"command": hidden}, shared.CodeCommandNotExecutable, "outside the sandbox")
	for mention, more := range map[string]object{
		"requires a sandbox": {"sandbox": false},
		"sandbox.read":       {"sandbox.read": "../data/link"},
		"sandbox.write":      {"sandbox.write": "../data"},
		`not "all"`:          {"sandbox.network": "all"},
		"not [22]":           {"sandbox.network": []int{22}},
		"limits.outputMB":    {"limits.outputMB": 2},
		"timeoutSec":         {"timeoutSec": 601},
		"graceSec":           {"graceSec": 601},
	} {
		k.denied(shell("true", more), mention)
	}
	_, lines := k.check(shell("true"))
	contains(t, "the test", lines, "no allowCwd", "sets: limits, maxTimeoutSec, sandbox")

	k.setPolicy(`{"maxTimeoutSec":0.2}`)
	k.sh("exec sleep 999", object{"timeoutSec": 0}).fails(shared.CodeTimeout, "0.2s")
	k.setPolicy(`{"user":"nobody"}`)
	k.denied(shell("true", object{"user": "root"}), "as user nobody")
}

func TestPolicyIsNotWidenedByALinkThatARunPlanted(t *testing.T) {
	needsLandlock(t)
	k := newKit(t)
	k.write("../hidden/f", "")
	k.setPolicy(
		object{"allowCwd": []string{k.work, k.work + "/shared"}, "sandbox": object{"write": []string{k.work + "/shared"}}})
	k.sh("rmdir shared && ln -s ../hidden shared").succeeds()
	k.refuses(shell("true", object{"cwd": "other"}), shared.CodeInvalidConfig, "link that the command itself can change")
	k.denied(shell("true", object{"cwd": "other", "sandbox.write": k.dir + "/hidden"}), "sandbox.write")
	k.denied(shell("true", object{"cwd": "shared", "sandbox.write": []string{}}), "allowCwd")
}

func TestPolicyThatCannotBeReadRefusesRuns(t *testing.T) {
	k := newKit(t)
	for policy, mention := range map[string]string{
		"":                           "line 1",
		"{\n\"user\": 1,\n}":         "line 3",
		"[]":                         "not a JSON object",
		`{"allowCommand":[]}`:        "did you mean allowCommands",
		`{"allowCommands":["true"]}`: "absolute",
		`{"sandbox":{"netwrok":1}}`:  "did you mean network",
		`{"maxConcurrentRuns":0}`:    "maxConcurrentRuns",
	} {
		k.setPolicy(policy)
		k.denied(shell("true"), mention)
	}
	path := k.setPolicy("\uFEFF{\r\n\"maxTimeoutSec\": 60\r\n}\r\n")
	k.sh("true").succeeds()
	k.must(os.Chmod(path, 0o666))
	k.denied(shell("true"), "other users can write")
	k.must(os.Remove(path))
	k.sh("true").succeeds()
	k.must(os.Symlink("nowhere", path))
	k.denied(shell("true"))
}
