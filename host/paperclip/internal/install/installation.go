// Package install writes the adapter's Node package, and registers it with a Paperclip server.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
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
	api        client.Client
	dir        adapterdir.Dir
	packageDir string
	// known has the server's entry for each type, and registered that for the target's.
	known      map[string]client.Adapter
	registered client.Adapter
}

func (in Target) connect(ctx context.Context) (*installer, error) {
	if err := adapterdir.CheckType(in.Type); err != nil {
		return nil, err
	}
	dir, err := adapterdir.Open(in.Dir)
	if err != nil {
		return nil, err
	}
	i := &installer{Target: in, api: client.Client{URL: in.URL, Key: in.APIKey}, dir: dir, packageDir: dir.Path("paperclip", in.Type)}
	adapters, err := i.api.Adapters(ctx)
	if _, answered := errors.AsType[*client.Error](err); errors.Is(err, client.ErrUnexpected) {
		return nil, fmt.Errorf("%s does not answer as Paperclip does; check --url", in.URL)
	} else if err != nil && !answered {
		return nil, fmt.Errorf("cannot reach Paperclip at %s: %w; start it, or name it with --url", in.URL, err)
	}
	if err != nil {
		return nil, explainRefusal(err)
	}
	i.known = map[string]client.Adapter{}
	for _, adapter := range adapters {
		i.known[adapter.Type] = adapter
	}
	i.registered = i.known[in.Type]
	return i, nil
}

func explainRefusal(err error) error {
	if refusal, ok := errors.AsType[*client.Error](err); ok && (refusal.Status == http.StatusUnauthorized || refusal.Status == http.StatusForbidden) {
		return fmt.Errorf("%w; set PAPERCLIP_API_KEY to an instance admin's API key", err)
	}
	return err
}

func (i *installer) say(format string, args ...any) {
	if i.Progress != nil {
		_, _ = fmt.Fprintf(i.Progress, format+"\n", args...)
	}
}
