package transport

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
)

const attachHint = `The %s adapter is waiting. Give a host this address:

  ADAPTER_HOST_ATTACH=%s

Ctrl-C ends it.
`

// serveForDebugging serves any number of hosts, none of which started this process or will end it. Only the socket's
// permissions protect it.
func serveForDebugging(service *server, address string) error {
	if address == "" {
		dir, err := os.MkdirTemp("", "adapter-debug")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		address = filepath.Join(dir, "socket")
	}
	listener, err := net.Listen("unix", address)
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := os.Chmod(address, 0o600); err != nil {
		return err
	}
	grpcServer := grpc.NewServer(service.options()...)
	pb.RegisterAdapterServiceServer(grpcServer, service)
	interrupted, release := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer release()
	context.AfterFunc(interrupted, grpcServer.Stop)
	fmt.Printf(attachHint, service.description.Type, address)
	defer service.drain()
	return grpcServer.Serve(listener)
}

// Attach returns the adapter of a plugin that was started with -debug, at the address that it printed. The first call
// on the adapter connects, and none has a deadline of its own, so that a debugger can hold the plugin.
func Attach(address string) (shared.Adapter, io.Closer, error) {
	return dial(func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", address)
	})
}

// dial connects without go-plugin, and so without TLS.
func dial(
	dialer func(context.Context, string) (net.Conn, error), more ...grpc.DialOption,
) (shared.Adapter, io.Closer, error) {
	conn, err := grpc.NewClient("passthrough:///adapter", slices.Concat(DialOptions(), more, []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: never}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)),
		grpc.WithContextDialer(dialer),
	})...)
	if err != nil {
		return nil, nil, err
	}
	return &client{rpc: pb.NewAdapterServiceClient(conn)}, conn, nil
}
