package host_test

import (
	"context"
	"fmt"
	"os"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func Example() {
	h, err := host.New(host.Options{
		Dir: "bin",
		Secrets: host.SecretResolverFunc(func(_ context.Context, ref host.SecretRef) (string, error) {
			return os.Getenv(ref.ID), nil
		}),
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer h.Close()

	req := shared.Request{Config: []byte(`{"command":"echo","args":["hello"]}`)}
	result, err := h.Adapter("process").
		Execute(context.Background(), req, func(event shared.Event) { fmt.Print(string(event.Stdout)) })
	fmt.Println(result.Summary, err)
}

func ExampleResultOf() {
	empty, _ := os.MkdirTemp("", "adapters")
	defer os.RemoveAll(empty)
	h, _ := host.New(host.Options{Dir: empty})
	defer h.Close()
	_, err := h.Adapter("process").Execute(context.Background(), shared.Request{}, nil)
	result := host.ResultOf(err)
	fmt.Println(result.ErrorCode, result.NotStarted)
	// Output: spawn_failed true
}
