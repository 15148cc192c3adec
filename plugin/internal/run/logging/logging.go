// Package logging is the log of the plugin and its supervisors: hclog's JSON lines on stderr, which a host passes on to
// its own logger.
package logging

import (
	"os"

	"github.com/hashicorp/go-hclog"
)

// Output is the process's own stderr. go-plugin replaces os.Stderr by a pipe that not every host reads.
var Output = os.Stderr

// New returns a logger for a part of the adapter.
func New(name string) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Name: name, Level: hclog.Info, Output: Output, JSONFormat: true})
}
