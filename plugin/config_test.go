//go:build linux

package plugin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestConfigForms(t *testing.T) {
	k := newKit(t)
	k.write("bin/tool", "#!/bin/sh\necho found\n")
	k.write("plain", "echo \"plain $1\"\n")
	k.write("shadow/tool/file", "")
	for config, want := range map[string]string{
		`{"command":"printf","args":["%s|","a b","$HOME","*",""]}`:                     "a b|$HOME|*||",
		`{"command":"printf","args":"%s, one\r\n'two words' $HOME","extraArgs":["x"]}`: "one,two words,$HOME,x,",
		`{"command":"echo","args":[8080,1.50,1e3,12345678901234567890,true]}`:          "8080 1.50 1e3 12345678901234567890 true\n",
		`{"command":"echo \"$1\" | tr a-z A-Z","args":["a; $(b)"],"shell":true}`:       "A; $(B)\n",
		`{"command":"echo one\r\necho two","shell":"true"}`:                            "one\ntwo\n",
		`{"command":"tool","env":{"PATH":"shadow:bin:/bin"}}`:                          "found\n",
		`{"command":"./tool","cwd":"bin"}`:                                             "found\n",
		`{"command":"./plain","args":["script"]}`:                                      "plain script\n",
		`{"command":"cat"}`:                     "",
		`{"command":"cat","stdin":"é\u0000\n"}`: "é\x00\n",
		`{"command":"true","args":null,"cwd":"","timeoutSec":"","env":null,"sandbox":""}`: "",
		`{"command":"true","timeoutSec":1e300,"graceSec":1e999,"idleTimeoutSec":" 3600"}`: "",
		`{"command":"true","paperclipRuntimeSkills":[],"promptTemplate":"x"}`:             "",
	} {
		equal(t, "the warnings of "+config, k.run(config).prints(want).warnings, "")
		status, lines := k.check(config)
		equal(t, "the test of "+config+lines, status, "pass")
	}
}

func TestInvalidConfigNamesKeyFoundAndWanted(t *testing.T) {
	k := newKit(t)
	for config, mentions := range map[string][]string{
		`[]`:                         {"not a JSON object"},
		`{"command":`:                {"not a JSON object"},
		`{}`:                         {"no command"},
		`{"command":" "}`:            {"no command"},
		`{"command":["ls"]}`:         {`command is ["ls"]`, "a string"},
		`{"command":"a\u0000"}`:      {"command", "NUL"},
		`{"args":[1,{}]}`:            {"args[1] is {}"},
		`{"args":"it's"}`:            {"args", "quote"},
		`{"timeoutSec":"soon"}`:      {`timeoutSec is "soon"`, "number of seconds"},
		`{"timeoutSec":"NaN"}`:       {"timeoutSec"},
		`{"graceSec":-1}`:            {"graceSec is -1"},
		`{"shell":"yes"}`:            {"shell", "true or false"},
		`{"captureBytes":4194305}`:   {"captureBytes", "4194304"},
		`{"inheritEnv":"AWS_*"}`:     {"inheritEnv", "array"},
		`{"inheritEnv":["[A"]}`:      {"inheritEnv", "glob"},
		`{"env":["A=b"]}`:            {"env is not an object"},
		`{"env":{"A=b":""}}`:         {"env has a name"},
		`{"env":{"A":null}}`:         {"env.A is null"},
		`{"cwd":"a","cwd":"b"}`:      {"cwd is set twice"},
		`{"sandbox":{"netwrok":1}}`:  {"netwrok", "did you mean network"},
		`{"sandbox.netwrok":"none"}`: {"did you mean sandbox.network"},
		`{"sandbox":{"network":0}}`:  {"sandbox.network", `"none"`},
		`{"sandbox":1}`:              {"sandbox is 1"},
		`{"limits":{"memory":1}}`:    {"did you mean memoryMB"},
		`{"limits":{"cpuSec":0}}`:    {"limits.cpuSec", "above 0"},
		`{"env":{"WAREHOUSE":{"type":"secret_ref","secretId":"s"}}}`: {"env.WAREHOUSE", "did not resolve"},
	} {
		k.refuses(config, shared.CodeInvalidConfig, mentions...)
	}
}

func TestUnknownKeyWarnsAndSuggests(t *testing.T) {
	k := newKit(t)
	const config = `{"command":"true","stopSignl":5}`
	contains(t, "the warning", k.run(config).succeeds().warnings, `"stopSignl"`, "did you mean stopSignal?")
	status, lines := k.check(config)
	equal(t, "the status", status, "warn")
	contains(t, "the test", lines, "did you mean stopSignal?")
}

func TestCwd(t *testing.T) {
	k := newKit(t)
	config := object{"command": "printenv", "args": []string{"PWD"}, "cwd": "new/deep"}
	_, lines := k.check(config)
	contains(t, "the test", lines, "process_command_present", "process_cwd_valid", "will be created",
		"process_command_resolvable")
	equal(t, "whether the test wrote to disk", exists(filepath.Join(k.work, "new")), false)
	k.run(config).prints(k.work + "/new/deep\n")

	req := k.request(object{"command": "pwd", "cwd": "~/jobs"})
	req.HostEnv = []string{"HOME=" + k.dir}
	k.send(req).prints(k.dir + "/jobs\n")

	file := k.write("file", "")
	k.must(os.Symlink("nowhere", filepath.Join(k.work, "broken")))
	k.refuses(object{"command": "true", "cwd": file}, shared.CodeCwdInvalid, "is a file")
	k.refuses(object{"command": "true", "cwd": file + "/below"}, shared.CodeCwdInvalid, file+" is a file")
	k.refuses(object{"command": "true", "cwd": "broken"}, shared.CodeCwdInvalid, "broken link")
}

func TestUnrunnableCommandNamesTheCause(t *testing.T) {
	k := newKit(t)
	unmarked := k.write("un marked", "#!/bin/sh\n")
	k.must(os.Chmod(unmarked, 0o644))
	k.write("here", "#!/bin/sh\n")
	for command, mention := range map[string]string{
		"no-such-tool":      "not found in PATH",
		"./no-such-file":    "does not exist",
		"here":              `"./here"`,
		"echo hello world":  "whole command line",
		"/bin/echo /a/b":    "whole command line",
		"echo\n":            "white space",
		"./no/such file.sh": "does not exist",
	} {
		k.refuses(object{"command": command}, shared.CodeCommandNotFound, mention)
	}
	foreign := strings.Replace(k.read("/bin/true"), "/ld-linux", "/no-linux", 1)
	for command, mention := range map[string]string{
		unmarked: "chmod +x '" + unmarked + "'",
		k.work:   "is a directory",
		k.write("crlf", "#!/bin/sh\r\necho hi\r\n"):          "CRLF",
		k.write("crlf-env", "#!/usr/bin/env sh\r\n"):         "CRLF",
		k.write("bom", "\uFEFF#!/bin/sh\n"):                  "BOM",
		k.write("lost", "#!/no/such/python\n"):               "interpreter /no/such/python",
		k.write("lost-env", "#!/usr/bin/env no-such-tool\n"): "interpreter no-such-tool",
		k.write("windows", "MZ\x00\x00"):                     "neither a Linux program nor a script",
		k.write("foreign", foreign):                          "no-linux",
	} {
		k.refuses(object{"command": command}, shared.CodeCommandNotExecutable, mention)
	}
	_, lines := k.check(object{"command": "no-such-tool", "cwd": unmarked})
	contains(t, "the test", lines, "process_command_unresolvable", "process_cwd_invalid")
	_, lines = k.check(`{}`)
	contains(t, "the test", lines, "process_command_missing", "process_cwd_valid")
}

func TestValuesTooLargeForTheSystem(t *testing.T) {
	k := newKit(t)
	maxString, maxTotal := resolve.ExecLimits()
	largest := strings.Repeat("x", maxString)
	k.run(object{"command": "true", "args": []string{largest}, "env": object{"A": largest[2:]}}).succeeds()
	k.refuses(object{"command": "true", "args": []string{largest + "x"}}, shared.CodeInvalidConfig, "args", "too large")
	k.refuses(object{"command": "true", "env": object{"BULK": largest}}, shared.CodeInvalidConfig, "BULK", "too large")
	k.refuses(object{"command": "true", "args": strings.Repeat(largest+" ", maxTotal/maxString+1)},
		shared.CodeInvalidConfig, "Together")
	k.refuses(object{"command": "cat", "stdin": strings.Repeat("x", shared.MaxRequestBytes)}, shared.CodeInvalidConfig,
		"32 MiB")
}

func TestReferenceHasTheDeclaredKeys(t *testing.T) {
	if reference := newKit(t).read("../docs/configuration.md"); !strings.Contains(reference, config.Table()) {
		t.Errorf("docs/configuration.md must hold this table:\n%s", config.Table())
	}
}

func TestKeyInAnotherSpellingIsThatKey(t *testing.T) {
	k := newKit(t)
	t.Setenv("HOST_SETTING", "inherited")
	r := k.run(`{"Command":"echo ${HOST_SETTING-unset} $A $B","SHELL":"Bash","inherit_env":"False","Env":{"A":1},"env":{"B":2}}`).
		prints("unset 1 2\n")
	equal(t, "the warnings", r.warnings, "")
	k.sh(block, object{"timeout-sec": 0.1}).fails(shared.CodeTimeout)
	k.refuses(shell("true", object{"timeoutSec": 1, "timeout_sec": 2}), shared.CodeInvalidConfig,
		"timeoutSec is set twice")
}

func TestCommandLineWithoutAShellHasNoOperators(t *testing.T) {
	k := newKit(t)
	for _, line := range []string{"echo one && echo two", "echo a|wc", "echo a > f", "echo a 2>&1", "echo a; echo b", "echo $(id)", "echo `id`", "sleep 1 &"} {
		k.refuses(object{"commandLine": line}, shared.CodeInvalidConfig, `"shell": true`)
	}
	k.run(object{"commandLine": `echo 'a && b' "c|d" \; https://example.test/?a=1&b=2`}).
		prints("a && b c|d ; https://example.test/?a=1&b=2\n")
}

func TestSandboxPathIsNotExpanded(t *testing.T) {
	k := newKit(t)
	for key, path := range map[string]string{"write": "$HOME/out", "read": "/data/*", "deny": "${DIR}/.env", "readOnly": "{a,b}"} {
		k.refuses(shell("true", object{"sandbox." + key: path}), shared.CodeInvalidConfig, "sandbox."+key, path)
	}
	equal(t, "whether a folder was made", exists(k.work+"/$HOME"), false)
}

func TestRunWithoutALocaleGetsUTF8(t *testing.T) {
	k := newKit(t)
	for hostEnv, want := range map[string]string{"": "C.UTF-8\n", "LANG=sv_SE.UTF-8": "sv_SE.UTF-8\n", "LC_ALL=C": "\n"} {
		req := k.request(shell("echo $LANG"))
		req.HostEnv = []string{hostEnv}
		k.send(req).prints(want)
	}
}
