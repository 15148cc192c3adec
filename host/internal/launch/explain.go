package launch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport"
)

// go-plugin's errors have no types.
var versionMismatch = regexp.MustCompile(`incompatible API version with plugin\. Plugin version: (\d+)`)

// explain words a failed start for whoever put the file there.
func (p *Plugin) explain(ctx context.Context, err error) error {
	if match := versionMismatch.FindStringSubmatch(err.Error()); match != nil {
		return p.explainMismatch(match[1])
	}
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return SetupError(fmt.Sprintf("it did not complete the plugin handshake within %v; on a slow or busy machine, allow longer with ADAPTER_HOST_START_TIMEOUT, or Options.StartTimeout in Go",
			p.process.spec.Timeout))
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, syscall.ENOEXEC):
		return UnfitError("it is not a program for this system, or is incomplete")
	case p.process.socketDir == "" && errors.As(err, new(*fs.PathError)):
		return SetupError(fmt.Sprintf("its socket cannot be made in the temporary directory %s (%v); create that, or set TMPDIR to a writable one",
			socketParent(), errors.Unwrap(err)))
	case p.process.ID() == "":
		return err
	case strings.Contains(err.Error(), "Unrecognized remote plugin message"), strings.Contains(err.Error(), "exited before"):
		return fmt.Errorf("it is not an adapter plugin, or is incomplete: it gave no handshake (%s)", p.process.ending())
	default:
		return fmt.Errorf("the handshake failed: %w (%s)", err, p.process.ending())
	}
}

func (p *Plugin) explainMismatch(announced string) error {
	own := slices.Sorted(maps.Keys(transport.Plugins()))
	// With nothing in common, a plugin announces its lowest version.
	lowest, _ := strconv.Atoi(announced)
	outdated := "plugin"
	if lowest > own[0] {
		outdated = "host"
	}
	theirs := announced
	if offered := p.process.log.offered(); offered != "" {
		theirs = offered
	}
	return UnfitError(fmt.Sprintf("the plugin speaks protocol %s and this host speaks protocol %s; upgrade the %s",
		strings.ReplaceAll(theirs, ",", ", "), strings.ReplaceAll(strings.Trim(fmt.Sprint(own), "[]"), " ", ", "), outdated))
}
