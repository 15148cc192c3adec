package resolve

import (
	"os"
	"regexp"
	"sync"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var expansion = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\{?[A-Za-z_]\w*\}?|[*?]|\[.+\]|\{.*,.*\}`) })

// checkLiteral refuses a config's sandbox path that expects to be expanded, unless a file has that very name.
func checkLiteral(box *config.Sandbox, anchors paths.Anchors) (findings fault.Findings) {
	if box == nil {
		return findings
	}
	for _, list := range box.PathLists() {
		for _, entry := range list.Paths {
			found := expansion().FindString(entry)
			if found == "" {
				continue
			}
			if _, err := os.Lstat(anchors.Absolute(entry)); err != nil {
				findings.Fail(fault.New(shared.CodeInvalidConfig, "Invalid config: %s has %q, but takes no globs or variables such as %s.", list.Key, entry, found).
					Remedy("Name each path; ~/ is the home directory."))
			}
		}
	}
	return findings
}
