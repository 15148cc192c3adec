// Package config reads the process adapter's JSON configuration. fields.go declares every key, once.
package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/agext/levenshtein"
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// DefaultGrace is the time between SIGTERM and SIGKILL when the config names none.
const DefaultGrace = 15 * time.Second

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
	// ResultFromFileOnly is true when stdout is not searched for a result.
	ResultFromFileOnly bool
	// StopSignal is a name, or empty for SIGTERM.
	StopSignal string

	Prices      *Prices
	BillingType string
	Equipment   Equipment

	Placement
	Confinement
}

// Parse reads as much of the configuration as it can, so that a caller can report every fault and still learn the secrets.
func Parse(document []byte) (Config, fault.Findings) {
	config := Config{Grace: DefaultGrace, CaptureBytes: defaultCaptureBytes}
	var findings fault.Findings
	if len(bytes.TrimSpace(document)) == 0 {
		return config, findings
	}
	root := gjson.ParseBytes(document)
	if !json.Valid(document) || !root.IsObject() {
		findings.Fail(fault.New(shared.CodeInvalidConfig, "The config is not a JSON object."))
		return config, findings
	}
	var seen []int
	paperclips := map[string]gjson.Result{}
	for name, value := range root.ForEach {
		key, index := name.Str, indexOf(name.Str)
		var err error
		switch {
		case index >= 0 && IsBlank(value):
		case index >= 0 && slices.Contains(seen, index) && fields[index].key != "env": // Paperclip adds an env of its own.
			err = fmt.Errorf("%s is set twice; keep one", fields[index].key)
		case index >= 0:
			seen = append(seen, index)
			err = fields[index].set(&config, value)
		case strings.HasPrefix(key, "sandbox.") || strings.HasPrefix(agentconfig.Fold(key), "limits"):
			err = UnknownKey(key, keys())
		case expectsConfinement(key, value):
			err = fmt.Errorf("%s is not a key of this adapter, so the command would run unconfined; use sandbox", key)
		case !IsBlank(value) && len(key) < 16 && levenshtein.Distance(strings.ToLower(key), "target", nil) <= 1:
			err = fmt.Errorf("%s is not a key of this adapter, so the command would run on this machine; use target", key)
		case agentconfig.IsPaperclipKey(key):
			paperclips[key] = value
		case !IsBlank(value) && meantBound(key) != "":
			err = fmt.Errorf("%.100s is not a key of this adapter, so the command would run without that bound; use %s", key, meantBound(key))
		case key != "$schema" && len(findings.Warnings) < maxWarnings:
			findings.Warn("Ignoring %v.", UnknownKey(key, keys()))
		}
		if err != nil {
			findings.Fail(fault.New(shared.CodeInvalidConfig, "Invalid config: %v.", err))
		}
	}
	config.Equipment = readEquipment(paperclips)
	if err := cmp.Or(config.splitCommandLine(), config.Prices.check()); err != nil {
		findings.Fail(fault.New(shared.CodeInvalidConfig, "Invalid config: %v.", err))
	}
	task, err := agentconfig.ReadTask(document)
	if err != nil {
		findings.Fail(fault.New(shared.CodeInvalidConfig, "Invalid config: %v.", err))
	}
	config.Timeout, config.SurviveRestart, config.HasInputs, config.HasState = task.Timeout, task.SurviveRestart, task.Inputs != nil, task.HasState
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
		return fmt.Errorf(`commandLine has %s, which only a shell understands; set "shell": true, or put it in quotes to pass it as text`, operator)
	}
	split, err := words("commandLine", gjson.Result{Type: gjson.String, Str: c.commandLine})
	if len(split) > 0 {
		c.Command, c.Args = split[0], append(split[1:], c.Args...)
	}
	return err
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
	{"limits." + MemoryMB, []string{"memorymb", "memorylimit", "maxmemory"}},
	{"limits." + Processes, []string{"processes", "maxprocesses"}},
	{"limits." + CPUSec, []string{"cpusec", "cpulimit", "maxcpu"}},
	{"limits." + OpenFiles, []string{"openfiles", "maxopenfiles"}},
	{"limits." + FileSizeMB, []string{"filesizemb", "maxfilesize"}},
	{"limits." + OutputMB, []string{"outputmb"}},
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
