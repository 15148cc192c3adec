package resolve

import (
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

// Input is a parsed request. It is the same under any policy.
type Input struct {
	shared.Request
	// Config is as the agent has it, before the policy.
	Config config.Config
	Masker *mask.Masker
	// Remote is nil unless the request came from another machine.
	Remote *spec.RemoteInput
	// inherited holds the host's variables that pass.
	inherited map[string]string
	// standIns are for a confined command. They are masked as the real tokens are.
	standIns func() standIns
	// unusable is true when the findings leave nothing to resolve.
	unusable bool
	fault.Findings
}

// hostVariable returns one of the host's, whether or not it passes.
func (in Input) hostVariable(name string) string {
	if len(in.HostEnv) == 0 {
		return os.Getenv(name)
	}
	for _, entry := range slices.Backward(in.HostEnv) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// Parse reads a request's config, and learns its secrets.
func Parse(req shared.Request) Input {
	in := Input{Request: req, standIns: sync.OnceValue(func() standIns { return newStandIns(req) })}
	if refusal, refused := req.Oversized(); refused {
		in.Masker, in.unusable = mask.New(), true
		in.Fail(fault.New(refusal.ErrorCode, "%s", refusal.ErrorMessage))
		return in
	}
	in.Config, in.Findings = config.Parse(req.Config)
	in.inherited = inheritedValues(req.HostEnv, in.Config)
	in.Masker = maskerFor(req, in.Config, in.inherited)
	in.unusable = in.Failed()
	if !in.unusable && strings.TrimSpace(in.Config.Command) == "" {
		in.Config.Command = ""
		in.Fail(fault.New(shared.CodeInvalidConfig, "The config has no command.").
			Remedy(`Set command to the program to run, such as "python3", or commandLine to the program and its arguments.`).Under(fault.CheckCommandMissing))
	}
	return in
}
