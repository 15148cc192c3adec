//go:build linux

package plugin_test

import (
	"context"
	"fmt"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// The adapter also works without a plugin process, in a program whose main function starts with plugin.RunHelper.
func Example() {
	adapter := plugin.New("1.0.0")
	defer adapter.Close()
	result, _ := adapter.Execute(context.Background(),
		shared.Request{Config: []byte(`{"command":"echo","args":["hello"]}`)}, nil)
	fmt.Println(*result.ExitCode, result.Summary)
	// Output: 0 hello
}
