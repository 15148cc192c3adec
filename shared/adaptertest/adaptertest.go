// Package adaptertest checks that an adapter keeps the contract of package shared. An adapter's own test calls Run.
package adaptertest

import (
	"context"
	"os/exec"
	"slices"
	"testing"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport"
)

// Suite is an adapter, and configs (as JSON) that make it do what the contract speaks of.
type Suite struct {
	// Adapter is tested in this process, and Binary over the wire. Either may be left out.
	Adapter shared.Adapter
	Binary  string

	// Succeeds is a run that writes Output to stdout. Output is at least 6 bytes, so that it can stand for a secret.
	Succeeds, Output string
	// Fails is a run that starts, and then fails.
	Fails string
	// Blocks is a run that goes on until it is cancelled.
	Blocks string
	// Invalid is a config to refuse as invalid_config.
	Invalid string
}

// Run runs the suite as subtests of t.
func Run(t *testing.T, suite Suite) {
	t.Helper()
	if suite.Adapter == nil && suite.Binary == "" || len(suite.Output) < 6 {
		t.Fatal("adaptertest: the suite needs an Adapter or a Binary, and an Output of at least 6 bytes")
	}
	if suite.Adapter != nil {
		t.Run("in process", func(t *testing.T) { subject{suite, serve(t, suite.Adapter)}.checkContract(t) })
	}
	if suite.Binary != "" {
		t.Run("over the wire", func(t *testing.T) {
			s := subject{suite, dial(t, suite.Binary)}
			s.checkContract(t)
			t.Run("refuses a capability that it lacks", s.refusesUnknownCapability)
			t.Run("takes a large request", s.takesLargeRequest)
		})
	}
}

// serve adds to an adapter what transport.Serve does: its secrets are masked, and a kill also ends its context.
func serve(t *testing.T, adapter shared.Adapter) shared.Adapter {
	if description, _ := adapter.Describe(t.Context()); !slices.Contains(description.Capabilities,
		shared.CapabilityMasking) {
		adapter = mask.Adapter(adapter)
	}
	return endedByKill{adapter}
}

type endedByKill struct{ shared.Adapter }

func (a endedByKill) Execute(ctx context.Context, req shared.Request, sink shared.Sink) (shared.Result, error) {
	ctx, release := req.CancelOnKill(ctx)
	defer release()
	return a.Adapter.Execute(ctx, req, sink)
}

func dial(t *testing.T, binary string) shared.Adapter {
	t.Helper()
	client := goplugin.NewClient(&goplugin.ClientConfig{
		Cmd:              exec.Command(binary),
		HandshakeConfig:  transport.Handshake(),
		VersionedPlugins: transport.Plugins(),
		AllowedProtocols: []goplugin.Protocol{goplugin.ProtocolGRPC},
		GRPCDialOptions:  transport.DialOptions(),
		AutoMTLS:         true,
		Logger:           hclog.NewNullLogger(),
	})
	t.Cleanup(client.Kill)
	connection, err := client.Client()
	if err != nil {
		t.Fatalf("%s does not start as a plugin; its main function must call transport.Serve: %v", binary, err)
	}
	dispensed, err := connection.Dispense(transport.PluginName)
	if err != nil {
		t.Fatal(err)
	}
	return dispensed.(shared.Adapter)
}
