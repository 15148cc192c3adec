// Package remote runs a request on another machine, by SSH or as a Kubernetes Job.
//
// The Client starts this binary there as a daemon, through the user's own ssh or kubectl. Their exit status never says
// how a run ended. The daemon owns the runs, and outlasts the connections to it. Each connection is a small process
// that joins its input and output to the daemon's socket. Together they carry one link, on which the client opens a
// stream for each call, and the daemon one for each connection to Paperclip. Both sides are of one release.
//
// On the target, the daemons' sockets lie beside the binary in bin/, and work/SESSION/ has their runs' files.
package remote

import (
	"context"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Engine is the adapter on the target. It runs a request from another machine as it does one of its own.
type Engine interface {
	Release() string
	// User and Cwd say whose a request's files are and where they go, before the rest can be resolved.
	User(shared.Request, spec.RemoteInput) (*process.User, *fault.Fault)
	Cwd(shared.Request, spec.RemoteInput, *process.User) (string, *fault.Fault)
	Run(context.Context, shared.Request, spec.RemoteInput, shared.Sink) shared.Result
	Test(shared.Request, spec.RemoteInput) shared.Report
	Close()
}
