package paperclip_test

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip"
)

func ExampleServe() {
	h, _ := host.New(host.Options{})
	defer h.Close()
	err := paperclip.Serve(context.Background(), h, "process", strings.NewReader("dance 7 0\n"), os.Stdout)
	fmt.Println(";", err)
	// Output:
	// error 7 20
	// unknown call "dance"; <nil>
}
