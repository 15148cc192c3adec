package remote

import (
	"context"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// OLDPackage far is this binary on a target. A daemon owns the runs, and outlasts the connections to it. Each of those is a
// small process that ssh or kubectl starts, and that joins its input and output to the daemon's socket.
//
// Beside the binary, in bin/, are the daemons' sockets. work/SESSION/ has their runs' files.

// Engine is the adapter, which runs a request that has arrived as it does one of its own machine's.
type Engine interface {
	Release() string
	Run(ctx context.Context, in resolve.Input, sink shared.Sink) shared.Result
	Test(in resolve.Input) shared.Report
	Close()
}
