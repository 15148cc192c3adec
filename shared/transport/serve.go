package transport

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

const explanation = `%s %s is the %q adapter for Paperclip.

It is a plugin: a host starts it and talks to it over gRPC, so it does nothing when run by hand. Try:

  adapter-host install %s
  adapter-host run CONFIG.json

With -debug or -debug=SOCKET, it waits for hosts to attach, so that it can run under a debugger.
`

// Serve makes this process a plugin for the adapter. It blocks until the host lets go, the host dies or SIGTERM
// arrives; then it cancels the runs in flight and waits for them. It returns the status to exit with. It masks each
// request's secrets in all that the adapter reports.
//
// When no host started the process, Serve answers --version, serves for -debug (see Attach), or explains what the
// program is.
func Serve(adapter shared.Adapter) int {
	description, err := adapter.Describe(context.Background())
	if err == nil && !slices.Contains(description.Capabilities, shared.CapabilityMasking) {
		adapter = mask.Adapter(adapter)
		description, err = adapter.Describe(context.Background())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "the adapter cannot describe itself:", err)
		return 1
	}
	if len(os.Args) == 2 {
		if flag, address, _ := strings.Cut(os.Args[1], "="); flag == "-debug" || flag == "--debug" {
			if err := serveForDebugging(&server{adapter: adapter, description: description, logger: hclog.Default()},
				address); err != nil {
				fmt.Fprintln(os.Stderr, "the adapter cannot listen:", err)
				return 1
			}
			return 0
		}
	}
	handshake := Handshake()
	if os.Getenv(handshake.MagicCookieKey) != handshake.MagicCookieValue || len(os.Args) > 1 {
		return explain(description)
	}

	// Without a handler, the first log line after the host's death would end the process before its clean-up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	terminated, release := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGHUP)
	defer release()
	hostGone := watchHost()

	// Never touched, this takes no memory. It makes the collector wait for more than a few runs' garbage.
	defer runtime.KeepAlive(make([]byte, 8<<20))

	logger := hclog.New(&hclog.LoggerOptions{Level: hclog.Info, Output: os.Stderr, JSONFormat: true})
	// The handshake names one version only. A host that shares none reads the whole set here.
	logger.Info("offering", "protocols", protocols)

	service := &server{adapter: adapter, description: description, logger: logger}
	status := 1 // go-plugin returns before it builds a server when it cannot listen.
	goplugin.Serve(&goplugin.ServeConfig{
		HandshakeConfig:  handshake,
		VersionedPlugins: pluginSets(service),
		Logger:           logger,
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			status = 0
			grpcServer := grpc.NewServer(append(options, service.options()...)...)
			go func() {
				select {
				case <-terminated.Done():
				case <-hostGone:
				}
				grpcServer.Stop()
			}()
			return grpcServer
		},
	})
	service.drain()
	return status
}

func explain(description shared.Description) int {
	name := "paperclip-adapter-" + description.Type
	switch args := os.Args[1:]; {
	case slices.Contains(args, "--version"):
		fmt.Println(name, description.Version)
		return 0
	case slices.Contains(args, "--help"), slices.Contains(args, "-h"):
		fmt.Printf(explanation, name, description.Version, description.Type, filepath.Clean(os.Args[0]))
		return 0
	default:
		fmt.Fprintf(os.Stderr, explanation, name, description.Version, description.Type, filepath.Clean(os.Args[0]))
		return 1
	}
}
