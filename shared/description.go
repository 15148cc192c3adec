package shared

import (
	"fmt"
	"slices"
	"strings"
)

// Description identifies an adapter and its configuration.
type Description struct {
	// Type is the name that configs select it by: lower-case letters, digits, "_" and "-".
	Type string `json:"type"`
	// Version is its release, as a semantic version.
	Version string `json:"version"`
	// Capabilities are the names that it accepts in Request.Requires.
	Capabilities []string `json:"capabilities"`
	// Fields are the config keys that a form can offer.
	Fields []Field `json:"fields"`
	// ConfigDoc documents every config key, in Markdown.
	ConfigDoc string `json:"configDoc"`
}

// TypeProcess is the Type of the process adapter.
const TypeProcess = "process"

// Field is one input of a configuration form.
type Field struct {
	Key   string `json:"key"`
	Label string `json:"label"`
	// Type is "text", "textarea", "number" or "toggle".
	Type     string `json:"type"`
	Hint     string `json:"hint,omitempty"`
	Required bool   `json:"required,omitempty"`
}

// The capabilities that confine or place a run.
const (
	CapabilitySandbox = "sandbox"
	CapabilityLimits  = "limits"
	CapabilityUser    = "user"
	CapabilityPolicy  = "policy"
	CapabilityTarget  = "target"
)

// CapabilityMasking says that all that an adapter reports is masked already. Without it, transport.Serve and package
// host do the masking.
const CapabilityMasking = "masking"

// CapabilityStdin says that an adapter reads Request.Stdin. A request that has one requires it.
const CapabilityStdin = "stdin"

// CapabilityPipelines says that an adapter reads Request.Inputs, Subtasks and State.
const CapabilityPipelines = "pipelines"

// CapabilityOverrides says that an adapter checks a config against Request.BaseConfig.
const CapabilityOverrides = "overrides"

// Documents reports whether the adapter has a config key: in Fields, or in backticks in ConfigDoc.
func (d Description) Documents(key string) bool {
	return slices.ContainsFunc(d.Fields, func(f Field) bool { return f.Key == key }) ||
		strings.Contains(d.ConfigDoc, "`"+key+"`")
}

// Refuses returns the result for a request that requires a capability which the adapter lacks. Package host and
// transport.Serve both apply it, so an adapter does not have to.
func (d Description) Refuses(req Request) (Result, bool) {
	if req.Stdin != nil {
		req.Requires = append(slices.Clip(req.Requires), CapabilityStdin)
	}
	for _, name := range req.Requires {
		if slices.Contains(d.Capabilities, name) {
			continue
		}
		code := CodeInvalidConfig
		switch name {
		case CapabilitySandbox, CapabilityLimits, CapabilityUser:
			code = CodeSandboxUnavailable
		case CapabilityPolicy, CapabilityOverrides:
			code = CodePolicyDenied
		}
		return Refusal(code, fmt.Sprintf(
			"This run needs the %q capability, which the %s adapter %s lacks. Use a release that has it, or ask for less.",
			name, d.Type, d.Version)), true
	}
	return Result{}, false
}
