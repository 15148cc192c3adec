// Package transport carries the Adapter contract between processes, on go-plugin and gRPC. An adapter's main function
// calls Serve. A host uses package host, or hands Handshake, Plugins and DialOptions to go-plugin itself.
package transport

import (
	"context"
	"strconv"
	"strings"

	goplugin "github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
)

// PluginName is the name to dispense. The dispensed value is a shared.Adapter.
const PluginName = "adapter"

// protocols lists the protocol versions that this build speaks. It is a string so that the linker can set it.
var protocols = "1"

const (
	// Fixed windows bound what a stalled run can buffer, and spare gRPC's bandwidth probes.
	streamWindow     = 512 << 10
	connectionWindow = 16 << 20
	// The margin covers the framing of a request at the limit.
	maxMessageBytes = shared.MaxRequestBytes + 1<<20
)

// Handshake returns the cookie that tells an adapter that a host started it. It is not authentication.
func Handshake() goplugin.HandshakeConfig {
	return goplugin.HandshakeConfig{
		MagicCookieKey:   "PAPERCLIP_ADAPTER_MAGIC_COOKIE",
		MagicCookieValue: "paperclip-adapter",
	}
}

// Plugins returns a host's plugin set for each protocol version that this build speaks.
func Plugins() map[int]goplugin.PluginSet {
	return pluginSets(nil)
}

// DialOptions returns the gRPC options for a host's connection.
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connectionWindow),
		// A host may remove the socket once connected, so the connection must never be dropped for idleness.
		grpc.WithIdleTimeout(0),
		grpc.WithDisableRetry(),
		// TLS has a read buffer already.
		grpc.WithReadBufferSize(0),
	}
}

func pluginSets(service *server) map[int]goplugin.PluginSet {
	sets := map[int]goplugin.PluginSet{}
	for field := range strings.SplitSeq(protocols, ",") {
		if version, err := strconv.Atoi(field); err == nil {
			sets[version] = goplugin.PluginSet{PluginName: &grpcPlugin{service: service}}
		}
	}
	return sets
}

type grpcPlugin struct {
	goplugin.NetRPCUnsupportedPlugin
	service *server
}

func (p *grpcPlugin) GRPCServer(_ *goplugin.GRPCBroker, s *grpc.Server) error {
	pb.RegisterAdapterServiceServer(s, p.service)
	return nil
}

func (*grpcPlugin) GRPCClient(_ context.Context, _ *goplugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return &client{rpc: pb.NewAdapterServiceClient(conn)}, nil
}
