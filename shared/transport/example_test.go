package transport_test

import (
	"fmt"
	"maps"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport"
)

// These are the values that a host in another language puts in a plugin's environment.
func ExampleHandshake() {
	handshake := transport.Handshake()
	fmt.Println(handshake.MagicCookieKey + "=" + handshake.MagicCookieValue)
	fmt.Println("protocols:", slices.Sorted(maps.Keys(transport.Plugins())))
	// Output:
	// PAPERCLIP_ADAPTER_MAGIC_COOKIE=paperclip-adapter
	// protocols: [1]
}
