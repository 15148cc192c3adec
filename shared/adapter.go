// Package shared defines the contract between a host and an adapter: the Adapter interface and the plain values that
// cross it. It needs only the standard library; package transport carries it between processes.
package shared

import "context"

// An Adapter runs agent tasks of one type. Its methods may be called concurrently.
type Adapter interface {
	// Describe says what the adapter is. The answer does not change while the adapter lives. Each field has a label, and
	// a mention in ConfigDoc.
	Describe(ctx context.Context) (Description, error)

	// TestEnvironment reports whether Execute could start the request. It runs nothing and changes nothing.
	TestEnvironment(ctx context.Context, req Request) (Report, error)

	// Execute does one run, and blocks until the run is over and sink has taken every event.
	//
	// Cancelling ctx asks the run to stop: its last output and its result still arrive. A run that fails is a Result
	// with an ErrorCode. An error means a bad call or an unknown outcome. No run is ever repeated.
	//
	// One Invocation comes before any other event but warnings. A config that is not valid, or no JSON object, gets a
	// Refusal with CodeInvalidConfig; a ctx that has ended already gets one with CodeCancelled. sink may be nil, and one
	// that blocks holds up no other run. Package adaptertest checks all this.
	Execute(ctx context.Context, req Request, sink Sink) (Result, error)
}
