// Package install writes the adapter's Node package, and registers it with a Paperclip server.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
)

// Target is a paperclip.Installation.
type Target struct {
	URL, APIKey, Type, Dir string
	Progress               io.Writer
	Force                  bool
}

// installer is a Target whose server has answered.
type installer struct {
	Target
	api        api.Client
	dir        store.Dir
	packageDir string
	// known has the server's entry for each type, and registered that for the target's.
	known      map[string]gjson.Result
	registered gjson.Result
}

func (in Target) connect(ctx context.Context) (*installer, error) {
	if err := store.CheckType(in.Type); err != nil {
		return nil, err
	}
	dir, err := store.Open(in.Dir)
	if err != nil {
		return nil, err
	}
	i := &installer{Target: in, api: api.Client{URL: in.URL, Key: in.APIKey}, dir: dir, packageDir: dir.Path("paperclip", in.Type)}
	adapters, err := i.api.Call(ctx, http.MethodGet, nil, "adapters")
	if _, answered := errors.AsType[*api.Error](err); errors.Is(err, api.ErrUnexpected) {
		return nil, fmt.Errorf("%s does not answer as Paperclip does; check --url", in.URL)
	} else if err != nil && !answered {
		return nil, fmt.Errorf("cannot reach Paperclip at %s: %w; start it, or name it with --url", in.URL, err)
	}
	if err != nil {
		return nil, explainRefusal(err)
	}
	if !adapters.IsArray() {
		return nil, fmt.Errorf("%s does not answer as Paperclip does; check --url", in.URL)
	}
	i.known = map[string]gjson.Result{}
	for _, adapter := range adapters.Array() {
		i.known[adapter.Get("type").Str] = adapter
	}
	i.registered = i.known[in.Type]
	return i, nil
}

func explainRefusal(err error) error {
	if refusal, ok := errors.AsType[*api.Error](err); ok && (refusal.Status == http.StatusUnauthorized || refusal.Status == http.StatusForbidden) {
		return fmt.Errorf("%w; set PAPERCLIP_API_KEY to an instance admin's API key", err)
	}
	return err
}

func (i *installer) say(format string, args ...any) {
	if i.Progress != nil {
		_, _ = fmt.Fprintf(i.Progress, format+"\n", args...)
	}
}

func (i *installer) isExternal() bool {
	return i.registered.Get("source").Str == "external"
}
