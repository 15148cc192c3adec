package launch

import (
	"context"
	"fmt"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport"
)

// Attach connects to a plugin that was started with -debug. Stop only disconnects.
func Attach(ctx context.Context, address string) (*Plugin, error) {
	adapter, connection, err := transport.Attach(address)
	if err != nil {
		return nil, err
	}
	p := &Plugin{Adapter: adapter, attachment: connection}
	if p.Description, err = adapter.Describe(ctx); err != nil {
		p.Stop()
		return nil, fmt.Errorf("no plugin answers at %s; start it with -debug, or attach to nothing (%s)", address, err.Error())
	}
	return p, nil
}
