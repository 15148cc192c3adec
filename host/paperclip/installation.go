package paperclip

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/store"
)

// Installation names a Paperclip server on this machine, and the adapter's place in it.
type Installation struct {
	// URL is the server's, such as http://127.0.0.1:3100.
	URL string
	// APIKey belongs to an instance admin. A server in local mode needs none.
	APIKey string
	// Type is the adapter's name in Paperclip. "process" replaces the built-in adapter.
	Type string
	// Dir is the adapters directory. Empty means the default.
	Dir string
	// Progress gets a line for each step.
	Progress io.Writer
}

// installer is an Installation whose server has answered.
type installer struct {
	Installation
	api        api
	dir        store.Dir
	packageDir string
	// registered is the server's entry for the type, if it has one.
	registered gjson.Result
}

func (in Installation) connect(ctx context.Context) (*installer, error) {
	if err := store.CheckType(in.Type); err != nil {
		return nil, err
	}
	dir, err := store.Open(in.Dir)
	if err != nil {
		return nil, err
	}
	i := &installer{Installation: in, api: api{url: in.URL, key: in.APIKey}, dir: dir, packageDir: dir.Path("paperclip", in.Type)}
	adapters, err := i.api.call(ctx, http.MethodGet, nil, "adapters")
	if _, answered := errors.AsType[*apiError](err); err != nil && !answered {
		return nil, fmt.Errorf("cannot reach Paperclip at %s: %w; start it, or name it with --url", in.URL, err)
	}
	if err != nil {
		return nil, explainRefusal(err)
	}
	if !adapters.IsArray() {
		return nil, fmt.Errorf("%s does not answer as Paperclip does; check --url", in.URL)
	}
	for _, adapter := range adapters.Array() {
		if adapter.Get("type").Str == in.Type {
			i.registered = adapter
		}
	}
	return i, nil
}

func explainRefusal(err error) error {
	if refusal, ok := errors.AsType[*apiError](err); ok && (refusal.status == http.StatusUnauthorized || refusal.status == http.StatusForbidden) {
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
