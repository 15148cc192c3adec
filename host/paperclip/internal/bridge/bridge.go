// Package bridge is the Node module that Paperclip loads.
package bridge

import (
	"embed"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

//go:embed binaries.mjs call.mjs child.mjs failure.mjs frames.mjs index.mjs listing.mjs request.mjs skills.mjs
var modules embed.FS

//go:embed cli.mjs
var command string

// Command returns the command of the npm package, which finds what it needs in Source.
func Command() string { return strings.Replace(command, "./binaries.mjs", "./index.mjs", 1) }

// Source returns the modules as one, for a plugin of the type. It must know that even when it cannot read its manifest.
func Source(pluginType string) string {
	var joined strings.Builder
	files, _ := modules.ReadDir(".") // They are embedded.
	for _, file := range files {
		text, _ := modules.ReadFile(file.Name())
		fmt.Fprintf(&joined, "// %s\n%s\n", file.Name(), text)
	}
	linked := regexp.MustCompile(`(?m)^.*import .* from "\./.*\n`).ReplaceAllString(joined.String(), "")
	return strings.Replace(linked, `const PACKED_TYPE = "process";`, "const PACKED_TYPE = "+strconv.Quote(pluginType)+";",
		1)
}
