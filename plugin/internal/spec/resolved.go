package spec

import (
	"cmp"
	"fmt"
	"runtime"
	"strconv"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
)

// Resolved is a job, with what is needed to report on its run.
type Resolved struct {
	Job Job
	// Home is what "~/" stands for. GivenCwd is the working directory before its links were followed.
	Home, GivenCwd string
	// OwnEnv holds the variables that are set for this run rather than inherited.
	OwnEnv map[string]string
	// Pass is a confined command's access to Paperclip, and Withheld the host's variables that it does not inherit.
	Pass     APIAccess
	Withheld []string

	// The rest is from the config in force.
	Attachments []string
	BillingType string
	Prices      *Prices
	Limits      ConfigLimits
	// Network is sandbox.network as a config spells it. HasDeny is true when sandbox.deny has a path.
	Network string
	HasDeny bool

	fault.Findings
}

// Variable returns one of the command's.
func (r Resolved) Variable(name string) string {
	for _, entry := range r.Job.Command.Env {
		if key, value, _ := strings.Cut(entry, "="); key == name ||
			runtime.GOOS == "windows" && strings.EqualFold(key, name) {
			return value
		}
	}
	return ""
}

// Anchors returns where the command's relative paths start.
func (r Resolved) Anchors() paths.Anchors {
	return paths.Anchors{Home: r.Home, Base: r.Job.Command.Cwd}
}

// The keys of limits.
const (
	MemoryMB   = "memoryMB"
	Processes  = "processes"
	CPUSec     = "cpuSec"
	OpenFiles  = "openFiles"
	FileSizeMB = "fileSizeMB"
	OutputMB   = "outputMB"
)

// ConfigLimits holds those that are set, by key.
type ConfigLimits map[string]float64

// Text spells, as a config does, those of the named limits that are set.
func (l ConfigLimits) Text(names ...string) string {
	var parts []string
	for _, name := range names {
		if l[name] > 0 {
			parts = append(parts, fmt.Sprintf("limits.%s = %s", name, strconv.FormatFloat(l[name], 'f', -1, 64)))
		}
	}
	return strings.Join(parts, ", ")
}

// BillingTypes are those that Paperclip knows.
var BillingTypes = []string{
	"api", "subscription", "metered_api", "subscription_included", "subscription_overage", "credits", "fixed", "unknown",
}

// Prices are dollars for a million tokens. A nil one was not set.
type Prices struct{ Input, CachedInput, Output *float64 }

// Cost returns dollars.
func (p Prices) Cost(input, cached, output int64) float64 {
	return (float64(input)**p.Input + float64(cached)**cmp.Or(p.CachedInput, p.Input) + float64(output)**p.Output) / 1e6
}

// Hint reminds the reader of a failure of the limits that may have caused it unseen. It starts with a space, or is
// empty.
func (l ConfigLimits) Hint() (hint string) {
	for _, name := range []string{OpenFiles, FileSizeMB} {
		if l[name] > 0 {
			hint += fmt.Sprintf(" It ran under %s.", l.Text(name))
		}
	}
	return hint
}

// RemoteInput is what a request brings with it from another machine.
type RemoteInput struct {
	// Policy is that machine's, from the file PolicyAt. Its paths are judged here.
	Policy     []byte
	PolicyAt   string
	AgentFiles *AgentFiles
	// IgnoresCwd is true for an environment test that brought files. They go to the base directory, whatever cwd says.
	IgnoresCwd bool
	// KeptDir is where that machine keeps the files that are left out of the attachments.
	KeptDir string
}

// AgentFiles is copies of an agent's instructions and skills, for a private directory.
type AgentFiles struct {
	Dirs  []string
	Files []File
	// Variables have paths in that directory.
	Variables map[string]string
}
