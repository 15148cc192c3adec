package resolve

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/tidwall/gjson"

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
	if req.BaseConfig != nil && !in.Failed() {
		in.Fail(config.CheckOverrides(req.BaseConfig, in.Config))
	}
	in.unusable = in.Failed()
	if !in.unusable && strings.TrimSpace(in.Config.Command) == "" {
		in.Config.Command = ""
		in.Fail(fault.New(shared.CodeInvalidConfig, "The config has no command.").
			Remedy(`Set command to the program to run, such as "python3", or commandLine to the program and its arguments.`).
			Under(fault.CheckCommandMissing))
	}
	return in
}

// maskerFor hides what the host names, and what looks the part among the command's variables and arguments.
func maskerFor(req shared.Request, cfg config.Config, inherited map[string]string) *mask.Masker {
	if cfg.Sandbox != nil {
		req.Secrets = slices.Clip(req.Secrets)
		for name := range cfg.Sandbox.Secrets {
			req.Secrets = append(req.Secrets, cmp.Or(cfg.Env[name], inherited[name]))
		}
	}
	return mask.ForRequest(req).WithGuesses(func(yield func(name, value string) bool) {
		for _, variables := range []map[string]string{inherited, cfg.Env} {
			for name, value := range variables {
				yield(name, value)
			}
		}
		// Other arguments may be code, in which "token=" starts no secret.
		for _, arg := range slices.Concat(cfg.Args, cfg.ExtraArgs) {
			if strings.Contains(arg, "://") && !strings.ContainsAny(arg, " \n") {
				yield("", arg)
			}
		}
	})
}

// runContext holds the top-level members of the request's context.
type runContext map[string]gjson.Result

func (c runContext) taskID() string {
	return cmp.Or(strings.TrimSpace(c["taskId"].Str), strings.TrimSpace(c["issueId"].Str))
}

func (c runContext) instructions() string {
	return c["connectionInstructions"].Get("text").Str
}

// jsonObject returns the document if it is an object, or nil.
func jsonObject(name string, document []byte) ([]byte, *fault.Fault) {
	document = bytes.TrimSpace(document)
	if len(document) == 0 || string(document) == "null" {
		return nil, nil
	}
	// gjson validates several times faster, but only encoding/json bounds its recursion.
	valid := gjson.ValidBytes
	if len(document) > 64<<10 {
		valid = json.Valid
	}
	if document[0] != '{' || !valid(document) {
		return nil, fault.New(shared.CodeInvalidConfig, "The request's %s is not a JSON object.", name)
	}
	return document, nil
}

// documents are the request's context and session. Each is nil if it is absent.
type documents struct {
	context, session []byte
	members          runContext
}

func readContext(in Input) (documents, *fault.Fault) {
	context, badContext := jsonObject("context", in.Context)
	session, badSession := jsonObject("session", in.Session)
	// ParseBytes would copy it. Nothing changes a request during its run.
	members := gjson.Parse(unsafe.String(unsafe.SliceData(context), len(context))).Map()
	return documents{context, session, members}, cmp.Or(badContext, badSession)
}
