// Command npmpack writes the folders of the npm packages, for make npm.
//
//	npmpack OWN_PROGRAMS OUTPUT OS/ARCH=PROGRAMS...
package main

import (
	"context"
	"log"
	"os"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/install"
)

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: npmpack OWN_PROGRAMS OUTPUT OS/ARCH=PROGRAMS...")
	}
	platforms := map[string]string{}
	for _, arg := range os.Args[3:] {
		platform, programs, _ := strings.Cut(arg, "=")
		platforms[platform] = programs
	}
	if err := install.PackForNPM(context.Background(), os.Args[1], os.Args[2], platforms); err != nil {
		log.Fatal(err)
	}
}
