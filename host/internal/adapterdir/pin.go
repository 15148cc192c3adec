package adapterdir

import (
	"fmt"
	"os"
	"strings"

	"github.com/hashicorp/go-version"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Pin is the version that a type is held to, or why that cannot be known.
type Pin struct {
	Path    string
	Release *version.Version
	Problem error
}

// Pin returns the type's pin, and whether it has one.
func (d Dir) Pin(adapterType string) (Pin, bool) {
	pin := Pin{Path: d.Path("pins", adapterType)}
	saved, err := os.ReadFile(pin.Path)
	if _, linkErr := os.Readlink(pin.Path); isAbsent(err) && linkErr != nil {
		return pin, false
	}
	if err == nil {
		saved, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	}
	if err == nil {
		pin.Release, err = version.NewSemver(strings.TrimSpace(string(saved)))
	}
	if err != nil {
		pin.Problem = fmt.Errorf("the pin %s cannot be read: %w", pin.Path, err)
	} else if err := checkTrusted(pin.Path); !isAbsent(err) {
		pin.Problem = err
	}
	return pin, true
}

// PinnedTypes lists the types that have a pin.
func (d Dir) PinnedTypes() []string {
	var types []string
	entries, _ := os.ReadDir(d.Path("pins"))
	for _, entry := range entries {
		if CheckType(entry.Name()) == nil {
			types = append(types, entry.Name())
		}
	}
	return types
}

// SetPin holds a type to a release, or frees it for nil.
func (d Dir) SetPin(adapterType string, release *version.Version) error {
	path := d.Path("pins", adapterType)
	if release == nil {
		return removeFile(path)
	}
	return WriteFile(path, strings.NewReader(release.String()+"\n"), 0o644)
}
