// Command odd-plugin is a process adapter without capabilities, which misbehaves as its config says.
package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport"
)

var version = "9.0.0"

var stderr = os.Stderr

func main() {
	// go-plugin's own log reader panics on this line.
	fmt.Fprintln(stderr, `{"@level":30,"@message":1}`)
	os.Exit(transport.Serve(adapter{}))
}

type adapter struct{}

func (adapter) Describe(context.Context) (shared.Description, error) {
	return shared.Description{Type: "process", Version: version}, nil
}

func (adapter) TestEnvironment(context.Context, shared.Request) (shared.Report, error) {
	return shared.Report{}, nil
}

func (adapter) Execute(ctx context.Context, req shared.Request, sink shared.Sink) (shared.Result, error) {
	switch string(req.Config) {
	case `"panic"`:
		panic(req.AuthToken)
	case `"crash"`:
		fmt.Fprintln(stderr, "out of luck")
		os.Exit(3)
	case `"leak"`:
		sink.Send(shared.Event{Stdout: []byte(req.AuthToken)})
		return shared.Result{Summary: req.AuthToken}, nil
	case `"log"`:
		fmt.Fprintln(os.Stderr, `{"@level":"warn","@message":"after the handshake"}`)
	case `"wait"`:
		sink.Send(shared.Event{Stdout: []byte("up")})
		<-ctx.Done()
		return shared.Result{ErrorCode: shared.CodeCancelled, ErrorMessage: "Cancelled."}, nil
	case `"hold the pipes"`:
		holder := exec.Command("sleep", "999")
		holder.Stderr, holder.SysProcAttr = stderr, &syscall.SysProcAttr{Setsid: true}
		err := holder.Start()
		return shared.Result{Summary: fmt.Sprint(holder.Process.Pid)}, err
	}
	return shared.Result{ResultJSON: fmt.Appendf(nil, `{"adapterVersion":%q}`, version)}, nil
}
