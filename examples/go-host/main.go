// Command go-host is a minimal host. It runs each config that arrives on stdin, with the plugins in a directory:
//
//	echo '{"command": "date"}' | go run ./examples/go-host -dir bin
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func main() {
	dir := flag.String("dir", "", "the adapters directory")
	flag.Parse()
	h, err := host.New(host.Options{Dir: *dir})
	if err != nil {
		log.Fatal(err)
	}
	defer h.Close()

	show := func(event shared.Event) { fmt.Fprint(os.Stderr, string(event.Stdout), string(event.Stderr)) }
	for configs := json.NewDecoder(os.Stdin); configs.More(); {
		var req shared.Request
		if err := configs.Decode(&req.Config); err != nil {
			log.Print(err)
			return
		}
		result, err := h.Adapter("process").Execute(context.Background(), req, show)
		if err != nil {
			result = host.ResultOf(err)
		}
		line, _ := json.Marshal(result)
		fmt.Println(string(line))
	}
}
