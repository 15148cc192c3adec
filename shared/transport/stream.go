package transport

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

const (
	// distantWindow and distantInputParts keep a connection with a long round trip busy.
	distantWindow, distantInputParts = 4 << 20, 16
	never                            = 100 * 365 * 24 * time.Hour
)

// ServeConn serves the adapter on a connection that the caller has made and secured, such as one to another machine. It
// returns when the connection has ended and its runs, which that cancels, have returned. It keeps no clock of its own,
// so a connection may be silent for any time.
func ServeConn(adapter shared.Adapter, conn net.Conn) error {
	description, err := adapter.Describe(context.Background())
	if err != nil {
		return err
	}
	service := &server{adapter: adapter, description: description, logger: hclog.Default(), inputParts: distantInputParts}
	grpcServer := grpc.NewServer(append(service.options(),
		grpc.StaticStreamWindowSize(distantWindow),
		grpc.ConnectionTimeout(never), grpc.KeepaliveParams(keepalive.ServerParameters{Time: never}))...)
	pb.RegisterAdapterServiceServer(grpcServer, service)
	// Its error only says that the connection has ended.
	_ = grpcServer.Serve(&oneConn{Conn: conn, closed: make(chan struct{})})
	grpcServer.Stop()
	service.drain()
	return nil
}

// DialConn returns the adapter that ServeConn serves at the other end of conn. The closer closes conn too.
func DialConn(conn net.Conn) (shared.Adapter, io.Closer, error) {
	listener := &oneConn{Conn: conn, closed: make(chan struct{})}
	return dial(func(context.Context, string) (net.Conn, error) { return listener.Accept() },
		grpc.WithStaticStreamWindowSize(distantWindow))
}

// oneConn is a connection, and a listener that accepts only that.
type oneConn struct {
	net.Conn
	isTaken atomic.Bool
	closing sync.Once
	closed  chan struct{}
}

func (c *oneConn) Accept() (net.Conn, error) {
	if !c.isTaken.Swap(true) {
		return c, nil
	}
	<-c.closed
	return nil, net.ErrClosed
}

func (c *oneConn) Addr() net.Addr { return c.LocalAddr() }

func (c *oneConn) Close() (err error) {
	c.closing.Do(func() {
		close(c.closed)
		err = c.Conn.Close()
	})
	return err
}
