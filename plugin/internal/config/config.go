// Package config reads the three files that users write: an agent's config, and the operator's policy.json and
// targets.json. Each has a table of keys, from which its parser, its schema and its documentation all come.
package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/agext/levenshtein"
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// defaultGrace is the time between SIGTERM and SIGKILL when the config names none.
const defaultGrace = 15 * time.Second

const (
	defaultCaptureBytes = 24 << 10
	maxCaptureBytes     = 4 << 20
)

// Shell is what runs a command that is a line.
type Shell string

// The shells.
const (
	NoShell   Shell = ""
	ShellSh   Shell = "sh"
	ShellBash Shell = "bash"
	ShellPwsh Shell = "pwsh"
	ShellCmd  Shell = "cmd"
)

// Config is a parsed configuration, with its defaults filled in.
type Config struct {
	Command   string
	Args      []string
	ExtraArgs []string
	Shell     Shell
	Cwd       string
	Stdin     string
	TTY       bool
	// commandLine has been split into Command and Args.
	commandLine string
	// membersSet are the keys with a dot that have been read, in either of their forms.
	membersSet []string

	TaskOnStdin         bool
	SurviveRestart      bool
	Attachments         []string
	HasInputs, HasState bool

	Env map[string]string

	Timeout, Grace, IdleTimeout time.Duration
	CaptureBytes                int
	resultFrom                  string
	// StopSignal is a name, or empty for SIGTERM.
	StopSignal string

	Prices      *spec.Prices
	BillingType string
	AgentFiles  AgentFiles

	Placement
	Confinement
}

// ResultFromFileOnly reports whether stdout is not to be searched for a result.
func (c Config) ResultFromFileOnly() bool { return c.resultFrom == "file" }

// Local is the target that stands for this machine.
const Local = "local"

// Placement is where a command runs.
type Placement struct {
	// Target is empty when the key is not set.
	Target    string
	Files     []string
	FilesFrom string
}

// Parse reads as much of the configuration as it can, so that a caller can report every fault and still learn the
// secrets.
func Parse(document []byte) (Config, fault.Findings) {
	config := Config{Grace: defaultGrace, CaptureBytes: defaultCaptureBytes}
	var findings fault.Findings
	if len(bytes.TrimSpace(document)) == 0 {
		return config, findings
	}
	root := gjson.ParseBytes(document)
	if !json.Valid(document) || !root.IsObject() {
		findings.Fail(fault.New(shared.CodeInvalidConfig, "The config is not a JSON object."))
		return config, findings
	}
	refuse := func(err error) {
		if err != nil {
			findings.Fail(fault.New(shared.CodeInvalidConfig, "Invalid config: %v.", err))
		}
	}
	seen, paperclips := map[string]bool{}, map[string]gjson.Result{}
	for typed, value := range root.ForEach {
		name, known := typed.Str, configKeysByFolded()[agentconfig.Fold(typed.Str)]
		switch {
		case known == nil && agentconfig.IsPaperclipKey(name) && !expectsConfinement(name, value):
			paperclips[name] = value
		case known == nil:
			err := checkUnknown(name, value)
			if refuse(err); err == nil && name != "$schema" && len(findings.Warnings) < maxWarnings {
				findings.Warn("Ignoring %v.", unknownKey(name, configKeys.names()))
			}
		case isBlank(value):
		case seen[known.name] && known.name != "env": // Paperclip adds an env of its own.
			refuse(fmt.Errorf("%s is set twice; keep one", known.name))
		default:
			seen[known.name] = true
			refuse(known.value.read(&config, known.name, value))
		}
	}
	config.AgentFiles = readAgentFiles(paperclips)
	refuse(cmp.Or(config.splitCommandLine(), checkPrices(config.Prices)))
	task, err := agentconfig.ReadTask(document)
	refuse(err)
	config.Timeout, config.SurviveRestart, config.HasInputs, config.HasState = task.Timeout, task.SurviveRestart,
		task.Inputs != nil, task.HasState
	if config.SandboxOff && config.Sandbox != nil {
		config.Sandbox = nil
		findings.Warn("sandbox is false, so the sandbox.* keys do nothing.")
	}
	return config, findings
}

func (c *Config) splitCommandLine() error {
	switch {
	case strings.TrimSpace(c.commandLine) == "":
		return nil
	case c.Command != "":
		return errors.New("both commandLine and command are set; keep one (the form has command under Advanced)")
	case c.Shell != NoShell:
		c.Command = c.commandLine
		return nil
	}
	if operator := shellOperator(c.commandLine); operator != "" {
		return fmt.Errorf(
			`commandLine has %s, which only a shell understands; set "shell": true, or put it in quotes to pass it as text`,
			operator)
	}
	split, err := words("commandLine", gjson.Result{Type: gjson.String, Str: c.commandLine})
	if len(split) > 0 {
		c.Command, c.Args = split[0], append(split[1:], c.Args...)
	}
	return err
}

// checkUnknown refuses an unknown key if ignoring it would let the command do more than its author meant.
func checkUnknown(key string, value gjson.Result) error {
	const mistake = "%.100s is not a key of this adapter, so the command would run %s; use %s"
	switch {
	case strings.HasPrefix(key, "sandbox.") || strings.HasPrefix(agentconfig.Fold(key), "limits"):
		return unknownKey(key, configKeys.names())
	case isBlank(value):
		return nil
	case expectsConfinement(key, value):
		return fmt.Errorf(mistake, key, "unconfined", "sandbox")
	case len(key) < 16 && levenshtein.Distance(strings.ToLower(key), "target", nil) <= 1:
		return fmt.Errorf(mistake, key, "on this machine", "target")
	case meantBound(key) != "":
		return fmt.Errorf(mistake, key, "without that bound", meantBound(key))
	default:
		return nil
	}
}

// maxWarnings keeps a config of a million unknown keys from becoming a million log lines.
const maxWarnings = 20

// boundingKeys keep a run from going on, taking or seeing too much. Each has the starts of the keys that people write
// in its place, folded.
var boundingKeys = []struct {
	key    string
	starts []string
}{
	{"timeoutSec", []string{"timeout", "timout", "timelimit", "maxtime", "maxduration", "maxruntime", "deadline"}},
	{"idleTimeoutSec", []string{"idle"}},
	{"graceSec", []string{"grace"}},
	{"limits." + spec.MemoryMB, []string{"memorymb", "memorylimit", "maxmemory"}},
	{"limits." + spec.Processes, []string{"processes", "maxprocesses"}},
	{"limits." + spec.CPUSec, []string{"cpusec", "cpulimit", "maxcpu"}},
	{"limits." + spec.OpenFiles, []string{"openfiles", "maxopenfiles"}},
	{"limits." + spec.FileSizeMB, []string{"filesizemb", "maxfilesize"}},
	{"limits." + spec.OutputMB, []string{"outputmb"}},
	{"limits", []string{"limit", "resourcelimit"}},
	{"inheritEnv", []string{"inherit"}},
	{"apiAccess", nil},
	{"user", []string{"runas"}},
	{"runOn", nil},
}

// meantBound returns the bounding key that an unknown one is a near miss of, or nothing.
func meantBound(key string) string {
	const longestCompared, longKey = 32, 8
	folded := agentconfig.Fold(strings.TrimSpace(key))
	folded = folded[:min(len(folded), longestCompared)]
	for _, bound := range boundingKeys {
		slips := 1
		if len(bound.key) >= longKey {
			slips = 2
		}
		hasStart := slices.ContainsFunc(bound.starts, func(start string) bool { return strings.HasPrefix(folded, start) })
		if hasStart || levenshtein.Distance(folded, agentconfig.Fold(bound.key), nil) <= slips {
			return bound.key
		}
	}
	return ""
}

// shellOperator returns the first operator of a line that is neither quoted nor escaped, or nothing.
func shellOperator(line string) string {
	var quote byte
	for i := 0; i < len(line); i++ {
		switch b := line[i]; {
		case b == '\\' && quote != '\'' && (runtime.GOOS != "windows" || strings.HasPrefix(line[i:], `\"`)):
			i++
		case b == quote:
			quote = 0
		case quote != 0:
		case b == '"', b == '\'':
			quote = b
		case strings.HasPrefix(line[i:], "$("):
			return "$("
		case b == '&' && isInQuery(line, i):
		case strings.IndexByte("|&;<>`", b) >= 0:
			return line[i : len(line)-len(strings.TrimLeft(line[i+1:], "|&>"))]
		}
	}
	return ""
}

// isInQuery recognises the "&" of a URL, which nobody means for the shell.
func isInQuery(line string, at int) bool {
	const longestURL = 8 << 10
	before := line[max(0, at-longestURL):at]
	word := before[strings.LastIndexAny(before, " \t\r\n")+1:]
	return strings.Contains(word, "://") && at+1 < len(line) && strings.IndexByte("& \t\r\n", line[at+1]) < 0
}
