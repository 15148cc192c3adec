package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// prepare completes a request with what only the host knows, and lists the secrets that it could not resolve.
func (h *Host) prepare(ctx context.Context, req shared.Request) (_ shared.Request, unresolved []string) {
	if base, err := filepath.Abs(req.BaseDir); err == nil {
		req.BaseDir = base
	}
	if len(req.HostEnv) == 0 {
		req.HostEnv = os.Environ()
	}
	req = withPlainNames(req)
	req.Protected.Hidden = append(slices.Clip(req.Protected.Hidden), h.dir.Runs())
	if h.options.Secrets == nil {
		return req, nil
	}
	return resolveSecrets(ctx, h.options.Secrets, req)
}

func (h *Host) hasPolicy() bool {
	_, err := os.Lstat(h.dir.Path(shared.PolicyFile))
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}

// fit completes a request for the plugin that is to get it. It returns a refusal if that plugin would ignore a part of
// it.
//
// The manual promises the policy and all confinement keys for the process adapter, so a plugin of that type must have
// them. Another adapter may mean something else by such a key, as by the user of a database, if it documents it.
func (h *Host) fit(
	plugin shared.Description, req shared.Request,
) (_ shared.Request, refusal shared.Result, refused bool) {
	if refusal, refused := tooManyInputs(req); refused {
		return req, refusal, true
	}
	isProcess := plugin.Type == shared.TypeProcess
	req.Requires = slices.Clip(req.Requires)
	if isProcess && h.hasPolicy() {
		req.Requires = append(req.Requires, shared.CapabilityPolicy)
	}
	if isProcess && req.State == nil {
		if task, _ := agentconfig.ReadTask(req.Config); task.HasState { // The adapter says what is wrong with it.
			req.State = []byte{}
		}
	}
	if isProcess && (req.State != nil || len(allInputs(req)) > 0) {
		req.Requires = append(req.Requires, shared.CapabilityPipelines)
	}
	if isProcess && req.BaseConfig != nil {
		req.Requires = append(req.Requires, shared.CapabilityOverrides)
	}
	checked := req
	for _, capability := range agentconfig.Confines(req.Config) {
		if isProcess || !plugin.Documents(capability) {
			checked.Requires = append(slices.Clip(checked.Requires), capability)
		}
	}
	refusal, refused = plugin.Refuses(checked)
	return req, refusal, refused
}

// withPlainNames gives each input an absolute path, and a name that is safe in a folder and in a shell's glob.
func withPlainNames(req shared.Request) shared.Request {
	req.Inputs, req.Subtasks = plainInputs(req.Inputs), slices.Clone(req.Subtasks)
	for i := range req.Subtasks {
		req.Subtasks[i].Inputs = plainInputs(req.Subtasks[i].Inputs)
	}
	return req
}

// plainInputs numbers all but the first of one name.
func plainInputs(inputs []shared.Input) []shared.Input {
	inputs = slices.Clone(inputs)
	taken := map[string]int{}
	for i, input := range inputs {
		plain := plainName(input.Name)
		name, extension := plain, path.Ext(plain)
		for taken[strings.ToLower(name)] > 0 {
			taken[strings.ToLower(plain)]++
			name = fmt.Sprintf("%s-%d%s", strings.TrimSuffix(plain, extension), taken[strings.ToLower(plain)], extension)
		}
		taken[strings.ToLower(name)] = 1
		inputs[i].Name = name
		if absolute, err := filepath.Abs(input.Path); err == nil {
			inputs[i].Path = absolute
		}
	}
	return inputs
}

// misleading names would be hidden, be taken for an option, or be that of a sub-task's folder.
var misleading = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)^([.-]|subtask-\d+$|$)`) })

func plainName(name string) string {
	const maxBytes, maxExtensionBytes = 200, 20
	name = strings.Map(func(r rune) rune {
		if r == '/' || r == '\\' || unicode.IsControl(r) || runtime.GOOS == "windows" && strings.ContainsRune(`<>:"|?*`, r) {
			return '_'
		}
		return r
	}, name)
	if extension := path.Ext(name); len(name) > maxBytes {
		name = strings.ToValidUTF8(name[:maxBytes]+extension[:min(len(extension), maxExtensionBytes)], "")
	}
	if misleading().MatchString(name) || !filepath.IsLocal(name) {
		return "_" + name
	}
	return name
}

// tooManyInputs returns the result for a request whose inputs are past their limits.
func tooManyInputs(req shared.Request) (shared.Result, bool) {
	inputs := allInputs(req)
	if len(inputs) > shared.MaxInputFiles {
		return shared.Refusal(shared.CodeInvalidConfig,
			fmt.Sprintf("The run has %d input files, and may have %d. Put them in an archive.", len(inputs),
				shared.MaxInputFiles)), true
	}
	var size int64
	for _, input := range inputs {
		if info, err := os.Stat(input.Path); err == nil { // Otherwise the adapter says what is wrong.
			size += info.Size()
		}
	}
	if size > shared.MaxInputBytes {
		return shared.Refusal(
			shared.CodeInvalidConfig,
			fmt.Sprintf("The run's input files have %d MiB, and may have 2 GiB together. Pass their paths instead.", size>>20),
		), true
	}
	return shared.Result{}, false
}

func allInputs(req shared.Request) []shared.Input {
	inputs := slices.Clip(req.Inputs)
	for _, subtask := range req.Subtasks {
		inputs = append(inputs, subtask.Inputs...)
	}
	return inputs
}

// SecretRef is a {"type":"secret_ref"} value in a config's env.
type SecretRef struct {
	ID string
	// Version is as the config spells it, such as "latest" or "3". It may be empty.
	Version string
}

// A SecretResolver looks secrets up. The host calls it before each run, perhaps concurrently, and has each value masked
// in all that the run reports. Its errors are shown to users, so they must hold no secret.
type SecretResolver interface {
	ResolveSecret(ctx context.Context, ref SecretRef) (string, error)
}

// SecretResolverFunc makes a function a SecretResolver.
type SecretResolverFunc func(ctx context.Context, ref SecretRef) (string, error)

// ResolveSecret implements SecretResolver.
func (f SecretResolverFunc) ResolveSecret(ctx context.Context, ref SecretRef) (string, error) {
	return f(ctx, ref)
}

// resolveSecrets replaces each reference by its value, and leaves every other byte of the config as it was typed.
func resolveSecrets(
	ctx context.Context, resolver SecretResolver, req shared.Request,
) (_ shared.Request, unresolved []string) {
	if !json.Valid(req.Config) {
		return req, nil // The adapter says what is wrong with it.
	}
	var config []byte
	copied := 0
	req.Secrets = slices.Clone(req.Secrets)
	for name, binding := range agentconfig.Get(req.Config, "env").ForEach {
		if binding.Get("type").Str != "secret_ref" || !binding.IsObject() {
			continue
		}
		ref := SecretRef{ID: binding.Get("secretId").String(), Version: binding.Get("version").String()}
		value, err := resolve(ctx, resolver, ref)
		if err != nil {
			unresolved = append(unresolved, fmt.Sprintf("env.%s needs the secret %q: %v.", name.Str, ref.ID, err))
		}
		req.Secrets = append(req.Secrets, value)
		quoted, _ := json.Marshal(value)
		config = append(append(config, req.Config[copied:binding.Index]...), quoted...)
		copied = binding.Index + len(binding.Raw)
	}
	req.Config = append(config, req.Config[copied:]...)
	return req, unresolved
}

func resolve(ctx context.Context, resolver SecretResolver, ref SecretRef) (string, error) {
	if ref.ID == "" {
		return "", errors.New("the reference has no secretId")
	}
	value, err := resolver.ResolveSecret(ctx, ref)
	switch {
	case err != nil:
		return "", err
	case !utf8.ValidString(value):
		return "", errors.New("its value is not UTF-8 text; store it in base64")
	default:
		return value, nil
	}
}
