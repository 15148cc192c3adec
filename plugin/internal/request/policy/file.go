package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const maxFileBytes = 1 << 20

// ReadOperatorFile returns the JSON object in a file of the adapters directory that no other user can have written.
func ReadOperatorFile(file string) (root gjson.Result, err error) {
	info, err := os.Stat(file)
	switch {
	case err != nil:
		return root, err
	case !info.Mode().IsRegular():
		return root, errors.New("it is not a regular file")
	case info.Size() > maxFileBytes:
		return root, errors.New("it is over the limit of 1 MiB")
	}
	if err := errors.Join(shared.CheckTrusted(filepath.Dir(file)), shared.CheckTrusted(file)); err != nil {
		return root, err
	}
	saved, err := os.ReadFile(file)
	if err != nil {
		return root, err
	}
	document, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), saved) // What is not text is not JSON either.
	if err := json.Unmarshal(document, new(json.RawMessage)); err != nil {
		line, column := fault.Position(document, err)
		return root, fmt.Errorf("it is not plain JSON at line %d, column %d: %w", line, column, err)
	}
	root = gjson.ParseBytes(document)
	if !root.IsObject() {
		return gjson.Result{}, errors.New("it is not a JSON object")
	}
	return root, nil
}
