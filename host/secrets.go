package host

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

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
func resolveSecrets(ctx context.Context, resolver SecretResolver, req shared.Request) (_ shared.Request, unresolved []string) {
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
